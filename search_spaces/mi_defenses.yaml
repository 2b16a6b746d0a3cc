# Which defense suits ER, and what do AFLC and RAER add? This is Table II of Mi et al.
# This file runs on digits, as a small-scale check.
# For the published table, run it with --preset cifar10 and again with --preset cifar100.
# Run it with 'arcl-tune sweep'.
name: mi_defenses
preset: quick
variants:  # With the future prior, the paper's formula equals α = 0 here.
  at: {defense.name: at}
  trades: {defense.name: trades}
  fat: {defense.name: fat}
  lbgat: {defense.name: lbgat}
  score: {defense.name: score}
  at_aflc_raer: {defense.name: at, aflc.enabled: true, aflc.alpha: 0, raer.enabled: true}
  trades_aflc_raer: {defense.name: trades, aflc.enabled: true, aflc.alpha: 0, raer.enabled: true}
grid:
  buffer.size:
    quick: [20, 100]
    cifar100: [500, 2000]
    default: [200, 5120]
seeds: [0, 1, 2]
split: test  # Use test only for a final table. To choose settings, use val.
