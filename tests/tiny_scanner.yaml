# Holds a head in 32 x 32 x 19 voxels, with every feature of a real scanner.
name: Tiny
face_radius_mm: 240
depth_mm: 10
crystals_per_ring: 96
crystal_gap_every: 12
rings: 10
ring_gap_every: 7
ring_pitch_mm: 18
radial_bins: 40
views: 24
span: 3
max_ring_difference: 7
timing: {fwhm_ps: 400, bin_ps: 400, bins: 9}
gated_bins: 5
sensitivity_cps_per_kbq: 10
image_size: 32
voxel_mm: 8
subsets: 4
