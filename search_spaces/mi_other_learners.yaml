# Do AFLC and RAER help learners other than ER? Mi et al.'s Table IV.
# A rehearsal on digits as it stands; add --preset cifar10 for the published protocol.
# Run it with 'arcl-tune sweep'.
name: mi_other_learners
preset: quick
variants:  # with the future prior, the paper's formula is α = 0 here
  at: {}
  at_aflc_raer: {aflc.enabled: true, aflc.alpha: 0, raer.enabled: true}
grid:
  learner.name: [er, gss, aser, xder]
seeds: [0, 1, 2]
split: test  # for a final table; to choose settings, use val
