title: random fraction
cases:
  no randoms: {counts: {random_fraction: 0}}
  24 % randoms: {}
  50 % randoms: {counts: {random_fraction: 0.5}}
  70 % randoms: {counts: {random_fraction: 0.7}}
