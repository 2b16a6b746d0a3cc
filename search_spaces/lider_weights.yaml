# How strongly should LiDER bound the layers on replayed examples?
# A rehearsal on digits as it stands; add --preset cifar10 for the published protocol.
name: lider_weights
preset: quick
fixed:
  lider.enabled: true
space:
  # The authors' grid for ResNet-18 runs from 0.01 to 3: on cifar10, raise high to 3 if the best
  # trials gather at the top.
  lider.w_target: {low: 0.01, high: 1, log: true}
  lider.w_zero: {low: 0.01, high: 1, log: true}
start:
  # Published for ER-ACE on Split-CIFAR100, with lider.targets: frozen and no defense.
  - {lider.w_target: 0.3, lider.w_zero: 0.1}
objective: val/class_il/balanced_faa
trials: 12
seeds: [0, 1, 2]
