# Which defense suits ER, and what do AFLC and RAER add? Mi et al.'s Table II.
# A rehearsal on digits as it stands; the table is --preset cifar10 and --preset cifar100.
# Run it with 'arcl-tune sweep'.
name: mi_defenses
preset: quick
variants:  # with the future prior, the paper's formula is α = 0 here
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
split: test  # for a final table; to choose settings, use val
