name: Biograph Vision 600
face_radius_mm: 410
depth_mm: 7
crystals_per_ring: 798
crystal_gap_every: 21
rings: 80
ring_pitch_mm: 3.29114
radial_bins: 520
views: 50
span: 19
max_ring_difference: 79
timing: {fwhm_ps: 214, bin_ps: 143.231, bins: 33}
gated_bins: 15
sensitivity_cps_per_kbq: 16.4
image_size: 220
voxel_mm: 1.65
subsets: 5
