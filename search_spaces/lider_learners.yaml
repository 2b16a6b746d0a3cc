# Does LiDER help each learner? The paper's main table.
# A rehearsal on digits as it stands; the table is --preset cifar100_lider, mini_imagenet and cub200.
# For its pretrained columns, add --set backbone.weights=PATH and a --name.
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
split: test  # for a final table; to choose settings, use val
