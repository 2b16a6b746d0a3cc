# Do AFLC and RAER help on every dataset and buffer size? Run it once for each preset.
# A rehearsal on digits as it stands; --preset tiny_imagenet is Mi et al.'s Table III.
# Run it with 'arcl-tune sweep'.
name: mi_datasets
preset: quick
fixed:
  defense.name: trades
variants:  # with the future prior, the paper's formula is α = 0 here
  trades: {}
  trades_aflc_raer: {aflc.enabled: true, aflc.alpha: 0, raer.enabled: true}
grid:
  buffer.size:
    quick: [20, 100]
    cifar100: [500, 2000]
    default: [200, 5120]
seeds: [0, 1, 2]
split: test  # for a final table; to choose settings, use val
