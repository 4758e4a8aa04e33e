"""Checks and times the recipes of docs/distances.md: `make check-recipes`."""
