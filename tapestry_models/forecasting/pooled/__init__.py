"""The default forecaster: small models of epidemic shape, shared by all signals and places, and pooled."""
