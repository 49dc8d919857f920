# ResNet-9 on axial slices, with a global skip.
name: resnet2d
width: 64
depth: 9
