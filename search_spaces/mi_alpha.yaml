# Mi et al.'s three values of α, for AFLC alone and without the future prior.
# A rehearsal on digits as it stands; add --preset cifar10 for the published protocol.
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
split: test  # for a final table; to choose settings, use val
