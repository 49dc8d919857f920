name: Discovery 690
face_radius_mm: 405.1
depth_mm: 9.4
crystals_per_ring: 576
rings: 24
ring_pitch_mm: 6.54
radial_bins: 381
views: 288
span: 2
max_ring_difference: 23
# The scanner's 55 bins of 89 ps, summed in fives.
timing: {fwhm_ps: 550, bin_ps: 445, bins: 11}
gated_bins: 5
sensitivity_cps_per_kbq: 7.5
image_size: 192
voxel_mm: 2.1
subsets: 24
