# Which α is best for AFLC? A larger α favours past classes, and a smaller α favours current ones.
# This file runs on digits, as a small-scale check.
# For the published protocol, add --preset cifar10.
name: aflc_alpha
preset: quick
fixed:
  defense.name: trades
  aflc.enabled: true
space:
  # Mi et al. tried 0, 3.5 and 7. Short schedules and large buffers do best with a negative α.
  aflc.alpha: {low: -5, high: 7}
start:
  - aflc.alpha: 0    # The default uses class counts alone, like the paper's formula as printed.
  - aflc.alpha: 3.5  # This gives the paper's value to the current classes only.
objective: val/class_il/balanced_faa
trials: 8
seeds: [0, 1, 2]
