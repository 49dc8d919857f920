# @package _global_
# Compact networks that see only the non-TOF counts, as the paper's do. They reach across the whole head.
defaults: [sinogram]
generator: {width: 16, depth: 4}
optimiser: {name: muon, learning_rate: 5.0e-3}
trainer: {max_epochs: 1}
sinogram: {max_studies: null}
estimator: null
