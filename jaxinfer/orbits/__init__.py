"""Equilibria and cycles, found exactly by Newton's method."""
