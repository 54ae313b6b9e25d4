"""Errors of correlated series, intervals, covariance matrices and Gaussian updates."""
