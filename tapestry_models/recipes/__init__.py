"""Recipes: typed, validated descriptions of a forecasting method."""
