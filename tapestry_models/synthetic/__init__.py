"""Synthetic data: the demo world, and the development benchmark that replays seasons before 2022."""
