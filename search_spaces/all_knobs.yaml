# What is the best trade-off between clean and robust accuracy? This searches α, ρ, β, LiDER's
# weights and the buffer size together.
# This file runs on digits, as a small-scale check.
# For the published protocol, add --preset cifar10.
name: all_knobs
preset: quick
fixed:
  defense.name: trades
  aflc.enabled: true
  raer.enabled: true
  lider.enabled: true
space:
  aflc.alpha: {low: -5, high: 7}
  raer.rho: {low: 1, high: 11}
  defense.beta: {low: 0.5, high: 12, log: true}
  lider.w_target: {low: 0.01, high: 1, log: true}
  lider.w_zero: {low: 0.01, high: 1, log: true}
  # On cifar10, use [200, 500, 2000, 5120]. The other ranges suit every preset.
  buffer.size: [20, 50, 200]
start:
  # These are the published values. With the future prior, the paper's formula equals α = 0 here.
  - &published
    aflc.alpha: 0
    raer.rho: 5
    defense.beta: 6
    lider.w_target: 0.3
    lider.w_zero: 0.1
    buffer.size: 200
  # This is the same point, but it gives the paper's α of 3.5 to the current classes only.
  - {<<: *published, aflc.alpha: 3.5}
objective: [val/class_il/clean_faa, val/class_il/robust_faa]
trials: 24
seeds: [0, 1, 2]
