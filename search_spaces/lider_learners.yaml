# Does LiDER help each learner? This is the main table of the LiDER paper.
# This file runs on digits, as a small-scale check.
# For the published table, run it with --preset cifar100_lider, mini_imagenet and cub200 in turn.
# For the table's pretrained columns, add --set backbone.weights=PATH and a --name.
# Run it with 'arcl-tune sweep'.
name: lider_learners
preset: quick
fixed:
  defense.name: none
variants:
  without: {}
  with_lider: {lider.enabled: true}
grid:
  learner.name: [icarl, derpp, xder_rpc, gdumb, er_ace]
  buffer.size:
    quick: [20, 100]
    mini_imagenet: [2000, 5000]
    cub200: [400, 1000]
    default: [500, 2000]
seeds: [0, 1, 2]
split: test  # Use test only for a final table. To choose settings, use val.
