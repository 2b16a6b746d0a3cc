# How far should AFLC tilt training towards past classes, or back towards current ones?
# A rehearsal on digits as it stands; add --preset cifar10 for the published protocol.
name: aflc_alpha
preset: quick
fixed:
  defense.name: trades
  aflc.enabled: true
space:
  # Mi et al. tried 0, 3.5 and 7. Short schedules and large buffers do best below 0.
  aflc.alpha: {low: -5, high: 7}
start:
  - aflc.alpha: 0    # the default: class counts alone, which is the paper's formula as printed
  - aflc.alpha: 3.5  # the paper's number, given to the current classes only
objective: val/class_il/balanced_faa
trials: 8
seeds: [0, 1, 2]
