title: object size
cases:
  30 x 20 cm: {}
  40 x 30 cm, same counts: {object: &large {width_mm: 400, height_mm: 300}}
  # The paper's 1.75 million prompts.
  40 x 30 cm, paper's counts:
    object: *large
    counts: {trues: 603000, scatter_fraction: 0.33, random_fraction: 0.486}
