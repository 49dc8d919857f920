name: Biograph mCT
face_radius_mm: 421
depth_mm: 7
crystals_per_ring: 672
crystal_gap_every: 14
rings: 55
ring_gap_every: 14
ring_pitch_mm: 4.054
radial_bins: 400
views: 168
span: 11
max_ring_difference: 49
timing: {fwhm_ps: 530, bin_ps: 312, bins: 13}
gated_bins: 7
sensitivity_cps_per_kbq: 9.7
image_size: 200
voxel_mm: 2.036
subsets: 21
