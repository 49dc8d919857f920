# The tomograph of the observer study: `deeptof detectability`.
name: Single ring
face_radius_mm: 397.5
depth_mm: 10
crystals_per_ring: 384
rings: 1
ring_pitch_mm: 6.1
radial_bins: 281
views: 192
span: 1
max_ring_difference: 0
timing: {fwhm_ps: 200, bin_ps: 50, bins: 127}
image_size: 248
voxel_mm: 3
