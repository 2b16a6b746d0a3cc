# Which ρ is best for RAER? A smaller ρ keeps more of the easily attacked examples out of the buffer.
# This file runs on digits, as a small-scale check.
# For the published protocol, add --preset cifar10.
name: raer_rho
preset: quick
fixed:
  defense.name: trades
  aflc.enabled: true
  raer.enabled: true
space:
  # ρ counts attack steps, and every preset takes 10 steps, so this range suits every preset.
  raer.rho: {low: 1, high: 11}
start:
  - raer.rho: 5   # This is the published value.
  - raer.rho: 11  # This admits every example, as if RAER were off.
objective: val/class_il/balanced_faa
trials: 11  # Each value is tried once.
seeds: [0, 1, 2]
