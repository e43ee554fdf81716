"""WIS and its parts, coverage, relative and pairwise skill."""
