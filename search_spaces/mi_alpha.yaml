# How do the three values of α in Mi et al. compare? This uses AFLC alone, without the future prior.
# This file runs on digits, as a small-scale check.
# For the published protocol, add --preset cifar10.
# Run it with 'arcl-tune sweep'.
name: mi_alpha
preset: quick
fixed:
  defense.name: trades
variants:
  baseline: {}
  aflc: {aflc.enabled: true, aflc.future: zero}
grid:
  aflc.alpha: [0, 3.5, 7]
seeds: [0, 1, 2]
split: test  # Use test only for a final table. To choose settings, use val.
