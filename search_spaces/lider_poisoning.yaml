# Does LiDER reduce the harm done by wrong labels in the buffer?
# This file runs on digits, as a small-scale check.
# For the published protocol, add --preset cifar100_lider.
# Run it with 'arcl-tune sweep'.
name: lider_poisoning
preset: quick
fixed:
  defense.name: none
  learner.name: derpp
variants:
  without: {}
  with_lider: {lider.enabled: true}
grid:
  buffer.poison: [0, 0.01, 0.1, 0.25]
seeds: [0, 1, 2]
split: test  # Use test only for a final table. To choose settings, use val.
