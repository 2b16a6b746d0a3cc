# How much clean accuracy should TRADES give up for robustness?
# A rehearsal on digits as it stands; add --preset cifar10 for the published protocol.
name: trades_beta
preset: quick
fixed:
  defense.name: trades
space:
  # On cifar10, where runs are dear, narrow this to {low: 1, high: 12, log: true}.
  defense.beta: {low: 0.25, high: 16, log: true}
start:
  - defense.beta: 6  # the published value
objective: val/class_il/balanced_faa
trials: 12
seeds: [0, 1, 2]
