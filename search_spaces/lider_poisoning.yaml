# Does LiDER soften the harm of wrong labels in the buffer?
# A rehearsal on digits as it stands; add --preset cifar100_lider for the published protocol.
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
split: test  # for a final table; to choose settings, use val
