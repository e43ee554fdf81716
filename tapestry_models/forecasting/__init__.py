"""Forecasters, and the one path from a fitted recipe to a round's forecast."""
