# The settings of `deeptof train`. A file in experiment/ lists only what it changes.
# A stored run that lacks a key counts as having its value here, so a new key's default must change nothing.
defaults:
  - _self_
  - generator: compact
  - generator@reverse_generator: compact
  - experiment: image
  - override hydra/job_logging: none

name: ${hydra:runtime.choices.experiment}
description: ""               # free text for the model's card
seed: 0
space: image                  # or sinogram: a network for each TOF bin

discriminator:
  name: compact               # or paper
  width: 16

normalisation:
  scale: study_level          # or cohort_max, which needs SUV
  slice_voxels: null          # whole axial slices of this width, in place of the head's box
  max_total_change: 0.01      # of the total activity; null for no bound

domain:                       # what `deeptof predict` accepts without --force
  tracers: null               # null: FDG for a simulated cohort, else any
  min_voxel_mm: null          # null: half the cohort's smallest
  max_voxel_mm: null          # null: twice its largest

data:
  target: tof                 # the manifest column to learn: tof, floor or truth
  paired: true                # false draws non-TOF and TOF patches from unrelated studies
  holdout: 0.083              # the share of heads to validate on if the manifest has no val pairs
  voxel_mm: null              # the network's voxels; null: the cohort's median
  patch: [48, 48, 24]
  batch_size: 4               # over all devices together
  centres: {other: 0.05, brain: 0.75, lesion: 0.2}   # how often a patch is drawn near each
  weights: {other: 0.1, brain: 1.0, lesion: 1.0}     # of the paired loss; lesion includes a 2-voxel rim
  balance_studies: true       # count each study's error relative to its input's
  flips: [0, 1, 2]            # left-right, front-back, up-down
  smoothed_share: 0.0         # how often a patch comes from a copy of its pair with a wider post-filter

loss:
  paired: 1.0
  paired_distance: l2         # or l1
  paired_smoothing: false     # filter the error by (1, 2, 1) / 4 along each axis first
  peak: 0.0                   # the squared relative error of each hot lesion's maximum against tof
  adversarial: 0.0
  adversarial_distance: l2    # from the labels 0 and 1
  cycle: 0.0                  # L1
  identity: 0.0               # L1
  gan_every: 1                # the adversarial, cycle and identity losses join every nth step
  pool_size: 50               # earlier generated patches that the discriminators also see

optimiser:
  name: muon                  # or adam; discriminators always use adam
  learning_rate: 5.0e-3
  final_learning_rate: 1.0e-7 # reached in a straight line at the end of the budget
  discriminator_learning_rate: 4.0e-4
  betas: [0.9, 0.99]
  weight_decay: 0.1
  warmup: 0.03                # the share of the budget
  max_gradient_norm: 1.0      # null for no clipping
  ema_decay: 0.995            # of the weights that are validated and kept; 0 for no averaging

trainer:
  max_epochs: 50              # the budget, unless one of the next two is set
  max_steps: null             # batches
  max_minutes: null           # of steps, without preparation and validation
  validations: 8              # spread evenly over the budget
  # The rest may change when a run resumes.
  accelerator: auto           # cpu or cuda
  devices: auto               # auto: the most GPUs that divide the batch; srun and torchrun overrule it
  precision: auto             # 32 or bf16; auto: bf16 where the hardware has it
  compile: auto               # true or false; auto: on a GPU that has bf16
  workers: auto               # data-loading processes; auto: up to 8 for each GPU, none on a CPU
  checkpoint_minutes: 1
  log_every_steps: 25
  picture_max_suv: 12

# The rest is for space=sinogram, where the settings above are those of each bin's networks. They train on whole
# planes, so of `data` they use only holdout and batch_size; the other keys are the estimator's.
sinogram:
  bins: 7                     # the central TOF bins that get a network each
  bin: null                   # train only this one (0 is the middle), or only the `estimator`
  pool: 4                     # the networks see blocks of this many views and radial bins
  conserve_counts: true       # scale each line's bins to sum to its counts
  max_studies: 12             # for the bins' networks, which are small; null for all
  iterations: 6               # of the non-TOF OSEM that the activity is estimated from
  psf_mm: 4.2                 # of that reconstruction
  blur_mm: 3.0                # the part of the scanner's blur that projection adds; the estimate has the rest
estimator: null               # where the activity's network differs from the settings above; null: no physics

# Results go where --out says. No path is a setting.
hydra:
  output_subdir: null
  job:
    name: deeptof
    chdir: false
  hydra_logging:
    loggers:
      matplotlib:
        level: WARNING
  run:
    dir: .
  sweep:
    dir: .
    subdir: ${hydra.job.num}
