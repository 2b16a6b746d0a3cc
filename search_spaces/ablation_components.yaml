# What do AFLC, RAER and the future prior add? Mi et al.'s ablation, completed.
# The paper's α of 3.5 cancels under the prior, so rows with the prior have α = 0 here. A row with
# the prior and a row without it therefore differ in α too. For the prior alone, give both one α.
# A rehearsal on digits as it stands; add --preset cifar10 for the published protocol.
# Run it with 'arcl-tune sweep'.
name: ablation_components
preset: quick
fixed:
  defense.name: trades
variants:  # the prior is a part of AFLC, so these six are all the combinations
  baseline: {}
  aflc: {aflc.enabled: true, aflc.future: zero, aflc.alpha: 3.5}
  aflc_raer: {aflc.enabled: true, aflc.future: zero, aflc.alpha: 3.5, raer.enabled: true}
  aflc_raer_prior: {aflc.enabled: true, aflc.future: mean, aflc.alpha: 0, raer.enabled: true}
  aflc_prior: {aflc.enabled: true, aflc.future: mean, aflc.alpha: 0}
  raer: {raer.enabled: true}
seeds: [0, 1, 2]
split: test  # for a final table; to choose settings, use val
