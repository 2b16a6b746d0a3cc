# How much clean accuracy should TRADES give up for robustness?
# This file runs on digits, as a small-scale check.
# For the published protocol, add --preset cifar10.
name: trades_beta
preset: quick
fixed:
  defense.name: trades
space:
  # On cifar10, where runs are expensive, narrow this to {low: 1, high: 12, log: true}.
  defense.beta: {low: 0.25, high: 16, log: true}
start:
  - defense.beta: 6  # This is the published value.
objective: val/class_il/balanced_faa
trials: 12
seeds: [0, 1, 2]
