# What does adversarial training cost each learner? Mi et al.'s Table I.
# A rehearsal on digits as it stands; add --preset cifar10 for the published protocol.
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
split: test  # for a final table; to choose settings, use val
