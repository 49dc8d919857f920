# A wide spread of heads and scans, for training a model that copes with studies it knows nothing about.
# [a, b] is uniform, {log: [a, b]} uniform in the logarithm, and a choice picks one item with equal chances.
scanner:
  choice: [mct, mct, mct, mct, mct, mct, mct, discovery690]
  image_size: {choice: [200, 200, 170]}
phantom:
  shape:
    size: [0.93, 1.07]
    warp_mm: [0, 3]
    flip: {choice: [false, true]}
    atrophy: {choice: [0, 0, [0, 0.08]]}
    ventricle_scale: {choice: [1, {log: [0.7, 2.5]}]}
    cortical_thickness_scale: [0.85, 1.15]
  pose:
    off_centre_mm: {choice: [0, 0, 0, [15, 50]]}
    tilt_deg: {choice: [0, [0, 30]]}
  uptake:
    # Real scans show a brighter cortex, beside the nuclei and cerebellum, than the benchmark protocol.
    cortex_suv: {choice: [7, [7, 11]]}
    level: [0.7, 1.4]
    grey_white_contrast: [0.8, 1.2]
    regional_sd: [0, 0.08]
    dementia: {choice: [none, none, none, none, none, alzheimer, frontotemporal, lewy_body]}
    dementia_severity: [0.2, 1]
  lesions:
    hot_count: [0, 24]
    hot_min_mm: 5
    hot_max_mm: {choice: [12, 12, 20]}
    hot_min_suv: 3
    hot_max_suv: 20
    cold_count: [0, 3]
    cold_fraction: [0.3, 0.8]
acquisition:
  trues: {choice: [{log: [7.0e+7, 1.4e+8]}, {log: [2.0e+7, 4.0e+8]}]}
  scatters_per_true: [0.25, 0.45]
  randoms_per_true: [0.1, 0.5]
  tof_bins: {choice: [gated, gated, gated, all]}
  blur_mm: [4.2, 4.9]
reconstruction:
  iterations: {choice: [5, 5, [2, 7]]}
  # Without a PSF, a heavily filtered image needs far less correction than one that looks much the same
  # with it. A network that has seen few of them overcorrects, so they are well represented.
  psf_mm: {choice: [4.2, 4.2, 4.2, 4.2, 4.2, 4.2, [2, 4.5], 0, 0]}
  filter_mm: {choice: [2, 2, 2, [1, 4], [2, 6]]}
  voxel_mm: {choice: [null, null, null, [1.7, 3.0]]}
