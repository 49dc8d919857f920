# @package _global_
# The default: a compact 3D residual CycleGAN in which the paired loss leads.
reverse_generator: {width: 16, depth: 1, levels: 1}
loss: {adversarial: 0.05, cycle: 1.0, gan_every: 16}
