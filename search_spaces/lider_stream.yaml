# Does it matter that LiDER regularises the buffer's examples, and not the stream's?
# A rehearsal on digits as it stands; add --preset cifar100_lider for the published protocol.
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
split: test  # for a final table; to choose settings, use val
