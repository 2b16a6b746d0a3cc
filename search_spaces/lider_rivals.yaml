# LiDER against other regularisers. The rivals' published settings were not available, so search
# them before you trust this comparison.
# A rehearsal on digits as it stands; add --preset cifar100_lider for the published protocol.
# Run it with 'arcl-tune sweep'.
name: lider_rivals
preset: quick
fixed:
  defense.name: none
variants:
  without: {}
  stable_sgd: {ssgd.enabled: true}
  online_ewc: {ewc.enabled: true}
  online_laplace: {laplace.enabled: true}
  lider: {lider.enabled: true}
grid:
  learner.name: [er_ace, derpp]
  buffer.size:
    quick: [20, 100]
    mini_imagenet: [2000, 5000]
    cub200: [400, 1000]
    default: [500, 2000]
seeds: [0, 1, 2]
split: test  # for a final table; to choose settings, use val
