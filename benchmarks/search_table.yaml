# The exhaustive table that benchmarks/search_efficiency.py searches.
# The runs of 3 epochs are one of the cheap signals that it compares.
name: search_table
preset: quick
fixed:
  defense.name: trades
  aflc.enabled: true
  raer.enabled: true
grid:
  train.epochs: [10, 3]
  aflc.alpha: [0, 1.4, 2.8, 4.2, 5.6, 7]
  defense.beta: [0.5, 1.5, 4, 12]
  raer.rho: [2, 5, 11]
seeds: [0, 1, 2]
