"""Adapters that present commands and DataFrame models as forecasters."""
