# A 3D residual network that works at half resolution inside.
name: compact
width: 32   # channels at the first level; level n has n times as many
depth: 6    # residual blocks at each level
levels: 2   # each further level halves the resolution again
