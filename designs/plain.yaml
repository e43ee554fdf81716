# The default training against the study's own: 128 members, every cell, no averaging.
recipes: [c1-plain-scheduled, c1-scheduled]
seasons: 2025-26
seeds: [42, 43, 44]

blocks:
  training: {}
  mixture:
    treatments: [finalized, mixture]
