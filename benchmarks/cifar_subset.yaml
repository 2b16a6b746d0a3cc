# The component ablation on a fifth of CIFAR-10, sized for an hour of two CPU cores.
# Give the file of images with --set data.path=FILE, and run it from the checkout.
name: cifar_subset
preset: cifar10
fixed:
  data.name: npz
  data.augment: crop_flip
  backbone.name: benchmarks.narrow_resnet:resnet10
  defense.name: trades
  train.epochs: 2
  train.precision: float32
variants:
  baseline: {}
  aflc: {aflc.enabled: true, aflc.alpha: 3.5, aflc.future: zero}
  aflc_raer: {aflc.enabled: true, aflc.alpha: 3.5, aflc.future: zero, raer.enabled: true}
  aflc_raer_prior: {aflc.enabled: true, aflc.alpha: 3.5, aflc.future: mean, raer.enabled: true}
  aflc_prior: {aflc.enabled: true, aflc.alpha: 3.5, aflc.future: mean}
  raer: {raer.enabled: true}
seeds: [0, 1, 2]
split: test
