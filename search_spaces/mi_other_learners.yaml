# Do AFLC and RAER help learners other than ER? This is Table IV of Mi et al.
# This file runs on digits, as a small-scale check.
# For the published protocol, add --preset cifar10.
# Run it with 'arcl-tune sweep'.
name: mi_other_learners
preset: quick
variants:  # With the future prior, the paper's formula equals α = 0 here.
  at: {}
  at_aflc_raer: {aflc.enabled: true, aflc.alpha: 0, raer.enabled: true}
grid:
  learner.name: [er, gss, aser, xder]
seeds: [0, 1, 2]
split: test  # Use test only for a final table. To choose settings, use val.
