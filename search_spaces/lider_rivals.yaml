# How does LiDER compare with other regularisers? The settings that the LiDER paper used for them
# were not available, so search those settings before you trust this comparison.
# This file runs on digits, as a small-scale check.
# For the published protocol, add --preset cifar100_lider.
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
split: test  # Use test only for a final table. To choose settings, use val.
