"""Checks of any model against its recording, from plain arrays of residuals and of simulations.

`infer` and `fit` both use them, so nothing here knows either kind of model.
"""
