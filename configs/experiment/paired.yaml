# @package _global_
# The same generator with the paired loss alone.
loss: {adversarial: 0.0, cycle: 0.0}
