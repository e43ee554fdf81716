# The study's full design: 48 architectures by 30 treatments, on both of its folds.
architectures: all
treatments: study
protocols: scheduled
seasons: [2025-26, 2024-25-retro]
seeds: [42, 43, 44]
samples: 256
