"""Certificates of what an orbit tends to: an equilibrium, a cycle, a torus, or infinity.

Each works on a batch of members through an engine, on the host or within a trace.
"""
