fixed:
  data.train_per_class: 30
  data.eval_per_class: 10
  train.epochs: 2
  defense.name: trades
  learner.name: derpp
  aflc.enabled: true
  raer.enabled: true
  lider.enabled: true
  train.momentum: 0.5
  threat.train_steps: 4
space:
  aflc.alpha:
    low: 0
    high: 7
start:
- aflc.alpha: 3.5
trials: 1
seeds:
- 0
