# Does bfloat16 change the result? The report gives the paired differences from float32.
name: precision
preset: quick
fixed:
  backbone.name: resnet18
  buffer.size: 200
  train.epochs: 2
  train.lr: 0.03
  data.eval_per_class: 20
variants:
  float32: {train.precision: float32}
  bfloat16: {train.precision: bfloat16}
seeds: [0, 1, 2, 3, 4]
