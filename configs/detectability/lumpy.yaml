# strength_mm2 is the paper's b / b0 times the 9 mm2 of a pixel. a, d, e and f share a variance.
title: lumpy backgrounds
cases:
  uniform: {}
  a, 9 mm: {lumps: {count: 150, sigma_mm: 9, strength_mm2: 45}}
  b, 9 mm, more lumps: {lumps: {count: 250, sigma_mm: 9, strength_mm2: 45}}
  c, 9 mm, stronger lumps: {lumps: {count: 150, sigma_mm: 9, strength_mm2: 72}}
  d, 24 mm: {lumps: {count: 21.09375, sigma_mm: 24, strength_mm2: 320}}
  e, 6 mm: {lumps: {count: 337.5, sigma_mm: 6, strength_mm2: 20}}
  f, 3 mm: {lumps: {count: 1350, sigma_mm: 3, strength_mm2: 5}}
