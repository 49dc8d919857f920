title: scatter fraction in the thorax
object: {shape: thorax, width_mm: 360, height_mm: 250}
lesion: {ratio: 3, x_mm: 90, y_mm: 18}
# At a fixed fraction the randoms would grow with the scatter, so there are none.
counts: {random_fraction: 0}
cases:
  no scatter: {counts: {scatter_fraction: 0}}
  15 % scatter: {counts: {scatter_fraction: 0.15}}
  30 % scatter: {counts: {scatter_fraction: 0.3}}
  45 % scatter: {counts: {scatter_fraction: 0.45}}
