# @package _global_
# The bundled sinogram model, on a cohort from `deeptof simulate --protocol varied --sinograms`.
defaults: [sinogram]
description: Trained on simulated brain FDG PET only. For research, not for diagnosis.
data:
  voxel_mm: [2.036, 2.036, 2.027]
estimator:
  generator: {width: 48, depth: 5}
  optimiser: {learning_rate: 4.0e-3, weight_decay: 0.05, ema_decay: 0.997}
  trainer: {max_steps: 6000, validations: 2}
