"""Equilibria, cycles and their multipliers, for certificates, derivatives and continuation alike.

The certificates (`equilibria`, `cycles`, `tori`, `creeping`, `planes`) show what the orbits of a
`batch` tend to. They run through an engine, so their arrays are NumPy's on the host and JAX's in a
trace, with the members along the last axis.

A cycle that attracts is closed by shooting, in `cycles`, and `turn` follows one for derivatives.
One that may repel is closed by `collocation`, whose equations form a chain (`chains`).
"""
