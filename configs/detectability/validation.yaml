# The points at which the closed form is checked against Monte Carlo. They do not change to suit a result.
title: the closed form against Monte Carlo
cases:
  base case: {}
  beta 0.012: {reconstruction: {beta: 0.012}}
  beta 0.04: {reconstruction: {beta: 0.04}}
  beta 0.4: {reconstruction: {beta: 0.4}}
  beta 1.2: {reconstruction: {beta: 1.2}}
  130 ps: {tof_fwhm_ps: 130}
  300 ps: {tof_fwhm_ps: 300}
  500 ps: {tof_fwhm_ps: 500}
  trues only: {counts: {scatter_fraction: 0, random_fraction: 0}}
  no randoms: {counts: {random_fraction: 0}}
  50 % randoms: {counts: {random_fraction: 0.5}}
  70 % randoms: {counts: {random_fraction: 0.7}}
  500 ps, 200 ps kernel: {tof_fwhm_ps: 500, reconstruction: {kernel_fwhm_ps: 200}}
  thorax:
    object: {shape: thorax, width_mm: 360, height_mm: 250}
    lesion: {ratio: 3, x_mm: 90, y_mm: 18}
    counts: {scatter_fraction: 0.32}
  lumpy e: {lumps: {count: 337.5, sigma_mm: 6, strength_mm2: 20}}
