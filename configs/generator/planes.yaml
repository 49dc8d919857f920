# A small 2D network that corrects one TOF bin's share of each sinogram plane.
name: planes
width: 8
depth: 1   # residual convolutions; each reaches twice as far as the one before
