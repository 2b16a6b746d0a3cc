# Does it matter that LiDER regularises examples from the buffer, rather than from the stream?
# This file runs on digits, as a small-scale check.
# For the published protocol, add --preset cifar100_lider.
# Run it with 'arcl-tune sweep'.
name: lider_stream
preset: quick
fixed:
  defense.name: none
  lider.enabled: true
variants:
  buffer: {lider.examples: buffer}
  stream: {lider.examples: stream}
grid:
  learner.name: [er_ace, derpp]
  buffer.size:
    quick: [20, 100]
    mini_imagenet: [2000, 5000]
    cub200: [400, 1000]
    default: [500, 2000]
seeds: [0, 1, 2]
split: test  # Use test only for a final table. To choose settings, use val.
