# Mi et al.'s four values of ρ, for RAER alone.
# A rehearsal on digits as it stands; add --preset cifar10 for the published protocol.
# Run it with 'arcl-tune sweep'.
name: mi_rho
preset: quick
fixed:
  defense.name: trades
  raer.enabled: true
grid:
  raer.rho: [11, 10, 5, 1]  # 11 admits every example, the same as RAER off
seeds: [0, 1, 2]
split: test  # for a final table; to choose settings, use val
