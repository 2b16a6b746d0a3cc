# Should LiDER's targets be learned, as its paper says, or stay frozen, as in its code?
# This file runs on digits, as a small-scale check.
# For the published protocol, add --preset cifar100_lider.
# Run it with 'arcl-tune sweep'.
name: lider_targets
preset: quick
fixed:
  defense.name: none
  lider.enabled: true
variants:
  learned: {lider.targets: learned}
  frozen: {lider.targets: frozen}
  constant: {lider.targets: constant}  # We do not know which constant the paper used.
grid:
  learner.name: [er_ace, derpp]
seeds: [0, 1, 2]
split: test  # Use test only for a final table. To choose settings, use val.
