# @package _global_
# Sanaat et al. (2022): networks, losses, scaling and schedule. It needs a GPU.
defaults:
  - override /generator: resnet2d
  - override /generator@reverse_generator: resnet2d

discriminator: {name: paper, width: 64}
normalisation: {scale: cohort_max, slice_voxels: 200, max_total_change: null}
data:
  patch: ["${normalisation.slice_voxels}", "${normalisation.slice_voxels}", 1]
  batch_size: 20
  centres: {other: 1.0, brain: 0.0, lesion: 0.0}
  flips: []
loss: {paired: 0.0, adversarial: 1.0, adversarial_distance: l1, cycle: 10.0}
optimiser:
  name: adam
  learning_rate: 4.0e-4
  final_learning_rate: 1.0e-7
  betas: [0.5, 0.999]
  weight_decay: 0.0
  warmup: 0.0
  max_gradient_norm: null
  ema_decay: 0.0
trainer: {max_epochs: 288, validations: 288, checkpoint_minutes: 10}
