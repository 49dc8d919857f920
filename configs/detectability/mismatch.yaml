title: mismatched timing kernels
tof_fwhm_ps: 200
cases:
  130 ps, matched: {tof_fwhm_ps: 130}
  130 ps, 200 ps kernel: {tof_fwhm_ps: 130, reconstruction: {kernel_fwhm_ps: 200}}
  160 ps, matched: {tof_fwhm_ps: 160}
  160 ps, 200 ps kernel: {tof_fwhm_ps: 160, reconstruction: {kernel_fwhm_ps: 200}}
  200 ps, matched: {}
  240 ps, matched: {tof_fwhm_ps: 240}
  240 ps, 200 ps kernel: {tof_fwhm_ps: 240, reconstruction: {kernel_fwhm_ps: 200}}
  500 ps, matched: {tof_fwhm_ps: 500}
  500 ps, 200 ps kernel: {tof_fwhm_ps: 500, reconstruction: {kernel_fwhm_ps: 200}}
