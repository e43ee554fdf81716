"""Update a forecast with covariates. Each round learns their effect from its own view, with no fit."""
