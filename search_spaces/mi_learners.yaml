# What does adversarial training cost each learner? This is Table I of Mi et al.
# This file runs on digits, as a small-scale check.
# For the published protocol, add --preset cifar10.
# Run it with 'arcl-tune sweep'.
name: mi_learners
preset: quick
variants:
  standard: {defense.name: none}
  adversarial: {defense.name: at}
grid:
  learner.name: [joint, sgd, er, der, derpp, xder]
  buffer.size:
    quick: [20, 100]
    cifar100: [500, 2000]
    default: [200, 5120]
seeds: [0, 1, 2]
split: test  # Use test only for a final table. To choose settings, use val.
