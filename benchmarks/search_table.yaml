# The exhaustive table that benchmarks/search_efficiency.py and benchmarks/whole_job.py replay.
name: search_table
preset: quick
fixed:
  defense.name: trades
  aflc.enabled: true
  raer.enabled: true
grid:
  aflc.alpha: [-5, -3, -1, 1, 3, 5, 7]
  defense.beta: [0.5, 1.5, 4, 12]
  raer.rho: [2, 5, 11]
seeds: [0, 1, 2]
