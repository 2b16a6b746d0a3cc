# Which learner and which defense are best, when their own settings are searched too?
# This file runs on digits, as a small-scale check.
# For the published protocol, add --preset cifar10.
name: learner_and_defense
preset: quick
space:
  learner.name: [er, derpp, er_ace]
  defense.name: [at, trades, fat]
  # Each of the next three settings is sampled only in the trials that read it.
  learner.w_logits: {low: 0.03, high: 1, log: true}
  defense.beta: {low: 1, high: 10, log: true}
  defense.extra_steps: [0, 1, 2]
sampler: tpe
objective: val/class_il/balanced_faa
trials: 20
seeds: [0, 1, 2]
