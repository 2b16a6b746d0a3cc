# Do AFLC and RAER help on every dataset and buffer size? Run this file once for each preset.
# This file runs on digits, as a small-scale check.
# For Table III of Mi et al., add --preset tiny_imagenet.
# Run it with 'arcl-tune sweep'.
name: mi_datasets
preset: quick
fixed:
  defense.name: trades
variants:  # With the future prior, the paper's formula equals α = 0 here.
  trades: {}
  trades_aflc_raer: {aflc.enabled: true, aflc.alpha: 0, raer.enabled: true}
grid:
  buffer.size:
    quick: [20, 100]
    cifar100: [500, 2000]
    default: [200, 5120]
seeds: [0, 1, 2]
split: test  # Use test only for a final table. To choose settings, use val.
