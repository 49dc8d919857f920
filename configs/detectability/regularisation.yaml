# The paper's four kinds of data, each from a tenth of the usual prior to ten times it.
title: regularisation
cases:
  trues, beta 0.012: {counts: &trues {scatter_fraction: 0, random_fraction: 0}, reconstruction: &weak {beta: 0.012}}
  trues, beta 0.12: {counts: *trues}
  trues, beta 1.2: {counts: *trues, reconstruction: &strong {beta: 1.2}}
  with scatter, beta 0.012: {counts: &scatter {random_fraction: 0}, reconstruction: *weak}
  with scatter, beta 0.12: {counts: *scatter}
  with scatter, beta 1.2: {counts: *scatter, reconstruction: *strong}
  with randoms, beta 0.012: {counts: &randoms {scatter_fraction: 0, random_fraction: 0.309}, reconstruction: *weak}
  with randoms, beta 0.12: {counts: *randoms}
  with randoms, beta 1.2: {counts: *randoms, reconstruction: *strong}
  all prompts, beta 0.012: {reconstruction: *weak}
  all prompts, beta 0.12: {}
  all prompts, beta 1.2: {reconstruction: *strong}
