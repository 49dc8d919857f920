# @package _global_
# Sanaat et al. (2022) in sinogram space: seven CycleGANs with the settings of paper_image. It needs GPUs.
defaults: [paper_image]
space: sinogram
sinogram: {pool: 1, conserve_counts: false, max_studies: null}
