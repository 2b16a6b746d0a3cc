# What does each of AFLC, RAER and the future prior add? Mi et al.'s ablation, completed.
# A rehearsal on digits as it stands; add --preset cifar10 for the published protocol.
# Run it with 'arcl-tune sweep'.
name: ablation_components
preset: quick
fixed:
  defense.name: trades
variants:  # the prior is a part of AFLC, so these six are all the combinations
  baseline: {}
  aflc: {aflc.enabled: true, aflc.future: zero}
  aflc_raer: {aflc.enabled: true, aflc.future: zero, raer.enabled: true}
  aflc_raer_prior: {aflc.enabled: true, aflc.future: mean, raer.enabled: true}
  aflc_prior: {aflc.enabled: true, aflc.future: mean}
  raer: {raer.enabled: true}
seeds: [0, 1, 2]
split: test  # for a final table; to choose settings, use val
