# How do the four values of ρ in Mi et al. compare? This uses RAER alone.
# This file runs on digits, as a small-scale check.
# For the published protocol, add --preset cifar10.
# Run it with 'arcl-tune sweep'.
name: mi_rho
preset: quick
fixed:
  defense.name: trades
  raer.enabled: true
grid:
  raer.rho: [11, 10, 5, 1]  # A ρ of 11 admits every example, as if RAER were off.
seeds: [0, 1, 2]
split: test  # Use test only for a final table. To choose settings, use val.
