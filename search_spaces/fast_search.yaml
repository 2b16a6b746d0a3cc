# Which α, β and ρ are good, when compute is short? A trial gets more seeds only if it did well on
# the first. Pruned trials leave gaps in the curves, so use the other files to learn how much each
# setting matters.
# This file runs on digits, as a small-scale check.
# For the published protocol, add --preset cifar10.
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
