# All five knobs at once: the trade-off between clean and robust accuracy.
# A rehearsal on digits as it stands; add --preset cifar10 for the published protocol.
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
  # On cifar10, use [200, 500, 2000, 5120]. The other ranges hold at every scale.
  buffer.size: [20, 50, 200]
start:
  # Each knob's published value. With the future prior, the paper's formula is α = 0 here.
  - &published
    aflc.alpha: 0
    raer.rho: 5
    defense.beta: 6
    lider.w_target: 0.3
    lider.w_zero: 0.1
    buffer.size: 200
  # The same, with the paper's 3.5 given to the current classes only.
  - {<<: *published, aflc.alpha: 3.5}
objective: [val/class_il/clean_faa, val/class_il/robust_faa]
trials: 24
seeds: [0, 1, 2]
