# What does each extra exemplar buy? The summary lists accuracy against size.
# A rehearsal on digits as it stands; add --preset cifar10 for the published protocol.
name: buffer_size
preset: quick
fixed:
  defense.name: at
space:
  # Digits has about 1,000 training images. On cifar10, use [200, 500, 1000, 2000, 5120];
  # Mi et al. report 200 and 5120.
  buffer.size: [10, 20, 50, 100, 200, 500]
objective: val/class_il/balanced_faa
trials: 6  # every size once
seeds: [0, 1, 2]
