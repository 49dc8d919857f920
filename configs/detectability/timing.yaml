title: timing resolution
tof_fwhm_ps: 200
cases:
  130 ps: {tof_fwhm_ps: 130}
  200 ps: {}
  500 ps: {tof_fwhm_ps: 500}
