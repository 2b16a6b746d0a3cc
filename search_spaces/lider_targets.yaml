# Should LiDER's targets be learned, as its paper says, or stay as they start, as in its code?
# A rehearsal on digits as it stands; add --preset cifar100_lider for the published protocol.
# Run it with 'arcl-tune sweep'.
name: lider_targets
preset: quick
fixed:
  defense.name: none
  lider.enabled: true
variants:
  learned: {lider.targets: learned}
  frozen: {lider.targets: frozen}
  constant: {lider.targets: constant}  # the paper's constant is not known
grid:
  learner.name: [er_ace, derpp]
seeds: [0, 1, 2]
split: test  # for a final table; to choose settings, use val
