# How hard may an example be, and still enter the buffer?
# A rehearsal on digits as it stands; add --preset cifar10 for the published protocol.
name: raer_rho
preset: quick
fixed:
  defense.name: trades
  aflc.enabled: true
  raer.enabled: true
space:
  # ρ counts attack steps, and every preset takes 10, so this range holds at every scale.
  raer.rho: {low: 1, high: 11}
start:
  - raer.rho: 5   # the published value
  - raer.rho: 11  # admits every example, the same as RAER off
objective: val/class_il/balanced_faa
trials: 11  # every value once
seeds: [0, 1, 2]
