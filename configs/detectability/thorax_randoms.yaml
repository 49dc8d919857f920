title: random fraction in the thorax
object: {shape: thorax, width_mm: 360, height_mm: 250}
lesion: {ratio: 3, x_mm: 90, y_mm: 18}
counts: {scatter_fraction: 0.32}
cases:
  no randoms: {counts: {random_fraction: 0}}
  24 % randoms: {}
  50 % randoms: {counts: {random_fraction: 0.5}}
  70 % randoms: {counts: {random_fraction: 0.7}}
