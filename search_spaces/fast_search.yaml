# A good setting for little compute: a trial gets its further seeds only if the first went well.
# The pruned trials leave gaps in the curves, so use the other files for sensitivity.
# A rehearsal on digits as it stands; add --preset cifar10 for the published protocol.
name: fast_search
preset: quick
fixed:
  defense.name: trades
  aflc.enabled: true
  raer.enabled: true
space:
  aflc.alpha: {low: -5, high: 7}
  defense.beta: {low: 0.5, high: 12, log: true}
  raer.rho: {low: 2, high: 11}
stopping: seeds
trials: 20
seeds: [0, 1, 2]
