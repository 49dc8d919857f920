# @package _global_
# The paper's losses and optimiser on the compact networks.
reverse_generator: {width: 16, depth: 1, levels: 1}
loss: {paired: 0.0, adversarial: 1.0, adversarial_distance: l1, cycle: 10.0}
optimiser:
  name: adam
  learning_rate: 4.0e-4
  betas: [0.5, 0.999]
  weight_decay: 0.0
  warmup: 0.0
  max_gradient_norm: null
