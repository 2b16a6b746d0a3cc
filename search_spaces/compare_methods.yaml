# Which method is best, when each has had the same tuning? This makes the main table of a paper.
# Run 'arcl-tune search' on this file, and then 'arcl-tune confirm' on the study.
# This file runs on digits, as a small-scale check.
# For the published protocol, add --preset cifar10.
name: compare_methods
preset: quick
variants:  # Each method is tuned apart. Its name here is its name in the table.
  ER+AT: {learner.name: er, defense.name: at}
  ER+TRADES: {learner.name: er, defense.name: trades}
  ER+TRADES+AFLC+RAER: &mi
    learner.name: er
    defense.name: trades
    aflc.enabled: true
    raer.enabled: true
  ER+TRADES+AFLC+RAER+LiDER: {<<: *mi, lider.enabled: true}
  FLAIR: {learner.name: flair, defense.name: at}
space:  # A method searches only the settings that it reads.
  train.lr: {low: 0.02, high: 1, log: true}  # This covers the published rates of ER and FLAIR.
  defense.beta: {low: 0.5, high: 12, log: true}
  aflc.alpha: {low: -5, high: 7}
  raer.rho: {low: 1, high: 11}
  lider.w_target: {low: 0.01, high: 1, log: true}
  lider.w_zero: {low: 0.01, high: 1, log: true}
  learner.w_distill: {low: 0.1, high: 10, log: true}   # This is FLAIR's α.
  learner.w_flatness: {low: 0.1, high: 10, log: true}  # This is FLAIR's β.
start:
  # Every method first tries its published weights, at ER's learning rate and then at FLAIR's.
  - &published
    train.lr: 0.1
    defense.beta: 6
    aflc.alpha: 0  # With the future prior, the paper's formula equals α = 0 here.
    raer.rho: 5
    lider.w_target: 0.3
    lider.w_zero: 0.1
    learner.w_distill: 1
    learner.w_flatness: 1
  - {<<: *published, train.lr: 0.5}
objective: val/class_il/balanced_faa
sampler: {startup_trials: 4}
trials: 8  # This is each method's budget. For a paper, raise it until the tuning curves are flat.
seeds: [0, 1, 2]
