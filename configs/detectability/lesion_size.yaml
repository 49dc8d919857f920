title: lesion size
cases:
  12 mm: {}
  18 mm: {lesion: {diameter_mm: 18}}
