# The protocol on which accuracy is measured. It does not change to suit a result.
scanner: mct
acquisition:
  trues: 1.0e+8
  scatters_per_true: 0.35
  randoms_per_true: 0.25
  tof_bins: gated
  blur_mm: 4.5
reconstruction:
  iterations: 5
  psf_mm: 4.2
  filter_mm: 2.0
