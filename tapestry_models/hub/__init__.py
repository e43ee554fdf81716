"""Submission tables and their validation."""
