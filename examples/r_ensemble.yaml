team-r:
  forecaster: {command: [Rscript, plugins/autoregression.R]}
  targets: [flu_admissions]
  covariates: []
blend:
  ensemble: {members: [pooled, team-r], method: linear_pool, weights: learned}
