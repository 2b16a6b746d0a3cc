name: changed
fixed:
  data.tasks: 2
  data.train_per_class: 12
  data.eval_per_class: 4
  train.epochs: 2
  train.batch_size: 10
  threat.eps: 0.05
  threat.train_steps: 1
space:
  train.lr:
  - 0.1
  defense.beta:
  - 6
seeds:
- 0
variants:
  at: {}
  trades:
    defense.name: trades
constraints:
  val/class_il/clean_faa:
    min: 5
