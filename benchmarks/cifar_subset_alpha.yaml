# The shipped search of AFLC's α on a part of CIFAR-10, sized for a quarter hour of two CPU cores.
# Give the file of images with --set data.path=FILE.
name: cifar_subset_alpha
preset: cifar10
fixed:
  data.name: npz
  data.augment: crop_flip
  data.train_per_class: 300
  data.eval_per_class: 100
  backbone.name: small_cnn
  defense.name: trades
  aflc.enabled: true
  buffer.size: 40
  train.epochs: 2
  train.precision: float32
space:
  aflc.alpha: {low: -5, high: 7}
start:
  - aflc.alpha: 0
  - aflc.alpha: 3.5
objective: val/class_il/balanced_faa
trials: 8
seeds: [0, 1, 2]
