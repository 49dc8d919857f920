# @package _global_
# Two unrelated sets of studies. With no pairs, the cycle and identity losses keep values in place.
reverse_generator: {width: 16, depth: 1, levels: 1}
data: {paired: false}
loss: {paired: 0.0, adversarial: 1.0, cycle: 10.0, identity: 5.0}
optimiser:
  name: adam
  learning_rate: 2.0e-4
  betas: [0.5, 0.999]
  weight_decay: 0.0
