"""Approximate Bayesian computation: posteriors from simulations alone."""

from jaxinfer.tuning.bayes.bands import Bands, gaussian_process
from jaxinfer.tuning.bayes.result import Samples
from jaxinfer.tuning.bayes.verb import abc

__all__ = ["Bands", "Samples", "abc", "gaussian_process"]
