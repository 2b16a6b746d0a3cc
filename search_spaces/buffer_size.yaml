# How much does a larger buffer help? The summary lists the accuracy at each size.
# This file runs on digits, as a small-scale check.
# For the published protocol, add --preset cifar10.
name: buffer_size
preset: quick
fixed:
  defense.name: at
space:
  # Digits has about 1,000 training images. On cifar10, use [200, 500, 1000, 2000, 5120].
  # Mi et al. report buffers of 200 and 5120.
  buffer.size: [10, 20, 50, 100, 200, 500]
objective: val/class_il/balanced_faa
trials: 6  # Each size is tried once.
seeds: [0, 1, 2]
