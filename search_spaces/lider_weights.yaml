# How strongly should LiDER penalise the layers' Lipschitz constants on replayed examples?
# This file runs on digits, as a small-scale check.
# For the published protocol, add --preset cifar10.
name: lider_weights
preset: quick
fixed:
  lider.enabled: true
space:
  # The authors' grid for ResNet-18 runs from 0.01 to 3. On cifar10, raise 'high' to 3 if the best
  # trials are near the top of the range.
  lider.w_target: {low: 0.01, high: 1, log: true}
  lider.w_zero: {low: 0.01, high: 1, log: true}
start:
  # These were published for ER-ACE on Split-CIFAR100, with frozen targets and no defense.
  - {lider.w_target: 0.3, lider.w_zero: 0.1}
objective: val/class_il/balanced_faa
trials: 12
seeds: [0, 1, 2]
