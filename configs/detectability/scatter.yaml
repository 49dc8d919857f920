title: scatter fraction
# At a fixed fraction the randoms would grow with the scatter, so there are none.
counts: {random_fraction: 0}
cases:
  no scatter: {counts: {scatter_fraction: 0}}
  15 % scatter: {counts: {scatter_fraction: 0.15}}
  30 % scatter: {counts: {scatter_fraction: 0.3}}
  45 % scatter: {counts: {scatter_fraction: 0.45}}
