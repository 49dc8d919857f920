name: Biograph mMR
face_radius_mm: 328
depth_mm: 7
crystals_per_ring: 504
crystal_gap_every: 9
rings: 64
ring_pitch_mm: 4.0625
radial_bins: 344
views: 252
span: 11
max_ring_difference: 60
timing: null
sensitivity_cps_per_kbq: 15.0
image_size: 172
voxel_mm: 2.086
subsets: 21
