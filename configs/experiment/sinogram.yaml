# @package _global_
# A compact CycleGAN for each TOF bin, which corrects the share that an estimate of the activity projects to.
defaults:
  - override /generator: planes
  - override /generator@reverse_generator: planes

space: sinogram
discriminator: {name: paper, width: 2}
data: {target: truth, batch_size: 8}
loss: {adversarial: 0.01, cycle: 0.1, gan_every: 16}
optimiser: {name: adam, learning_rate: 1.0e-3, weight_decay: 0.0}
trainer: {max_epochs: 1, validations: 4, devices: 1}

estimator:
  generator: {name: compact, width: 32, depth: 6, levels: 2}
  reverse_generator: {name: compact, width: 16, depth: 1, levels: 1}
  discriminator: {name: compact, width: 16}
  data: {batch_size: 4}
  # Errors in the finest detail hardly reach the reconstructed image.
  loss: {adversarial: 0.0, cycle: 0.0, paired_smoothing: true}
  optimiser: {name: muon, learning_rate: 5.0e-3, weight_decay: 0.1}
  trainer:
    max_epochs: 50
    max_steps: ${trainer.max_steps}
    max_minutes: ${trainer.max_minutes}
