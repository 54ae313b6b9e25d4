"""Derivatives of what a long run measures: exact on regular orbits, and estimated elsewhere."""
