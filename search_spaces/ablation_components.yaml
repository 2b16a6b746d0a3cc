# What do AFLC, RAER and the future prior add? This is the ablation of Mi et al., with the
# missing combinations added.
# The paper's α of 3.5 cancels when the prior is on, so the variants with the prior have α = 0 here.
# They therefore differ from the variants without the prior in α too. To measure the prior alone,
# give both variants the same α.
# This file runs on digits, as a small-scale check.
# For the published protocol, add --preset cifar10.
# Run it with 'arcl-tune sweep'.
name: ablation_components
preset: quick
fixed:
  defense.name: trades
variants:  # The prior is a part of AFLC, so there are only these six combinations.
  baseline: {}
  aflc: {aflc.enabled: true, aflc.future: zero, aflc.alpha: 3.5}
  aflc_raer: {aflc.enabled: true, aflc.future: zero, aflc.alpha: 3.5, raer.enabled: true}
  aflc_raer_prior: {aflc.enabled: true, aflc.future: mean, aflc.alpha: 0, raer.enabled: true}
  aflc_prior: {aflc.enabled: true, aflc.future: mean, aflc.alpha: 0}
  raer: {raer.enabled: true}
seeds: [0, 1, 2]
split: test  # Use test only for a final table. To choose settings, use val.
