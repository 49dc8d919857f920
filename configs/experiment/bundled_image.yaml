# @package _global_
# The bundled image model, on a cohort from `deeptof simulate --protocol varied`.
defaults: [paired]
description: Trained on simulated brain FDG PET only. For research, not for diagnosis.
data:
  target: floor
  voxel_mm: [2.036, 2.036, 2.027]
  centres: {other: 0.05, brain: 0.65, lesion: 0.3}
  smoothed_share: 0.25
loss: {peak: 10.0}
optimiser: {learning_rate: 4.0e-3, weight_decay: 0.05, ema_decay: 0.998}
domain: {min_voxel_mm: 0.8, max_voxel_mm: 5.0}
trainer: {max_steps: 16000, validations: 4}
