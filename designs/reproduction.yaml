# The runs behind docs/study.md. Each block's first treatment, or first model, is its control.
architectures: c1
seasons: 2025-26
seeds: [42, 43, 44]
protocols: scheduled
samples: 256

# Two spatial modes that none of the 48 architectures has.
new_architectures:
  c1-gated: {spatial: gated}
  c1-attention: {spatial: attention}

blocks:
  treatments:
    treatments: study
  raw-errors:
    treatments: [strict-raw-control, strict-raw-national, strict-raw-national-missing]
    protocols: strict
    seasons: [2025-26, 2024-25-retro]
  nowcast-errors:
    treatments:
      - strict-chain-control
      - strict-chain-national
      - strict-chain-national-missing
      - strict-chain-local
      - strict-chain-local-half
      - strict-chain-local-admissions
      - strict-chain-calendar
      - strict-chain-additive
    protocols: strict
    seasons: [2025-26, 2024-25-retro]
  generators:
    treatments: [finalized, learned]
    seasons: [2025-26, 2024-25-retro]
  leaders:
    architectures: [c1, c2, c3, c4, c5]
    seasons: [2025-26, 2024-25-retro]
  selected:
    treatments: [finalized, mixture]
    seasons: [2025-26, 2024-25-retro]
    samples: 2048
  coverage:
    architectures: [c1, c2, c3, c4, c5, c10, c95, c112, c212, c241, c267, c1-gated, c1-attention]
    seeds: 42
  retraining:
    treatments: [finalized, tree-half, tree-half-retrained]
  realtime:  # The five best of `treatments`.
    treatments:
      [finalized, joint-local-half-w1, calendar-half, local-quarter, local-half, joint-local-random-w025]
    protocols: realtime
