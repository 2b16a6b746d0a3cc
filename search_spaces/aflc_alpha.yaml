# How far should AFLC tilt training in favour of past classes?
# A rehearsal on digits as it stands; add --preset cifar10 for the published protocol.
name: aflc_alpha
preset: quick
fixed:
  defense.name: trades
  aflc.enabled: true
space:
  # α shifts logits, so this range holds at every scale. Mi et al. tried 0, 3.5 and 7.
  aflc.alpha: {low: 0, high: 7}
start:
  - aflc.alpha: 3.5  # the published value
  - aflc.alpha: 0    # calibration by class counts alone
objective: val/class_il/balanced_faa
trials: 12
seeds: [0, 1]
