"""Recordings and models from users' files, and results to and from jaxinfer's own."""

from jaxinfer.data.recording import Channel, Recording
from jaxinfer.io.models.petab import Problem, read_problem
from jaxinfer.io.models.sbml import quantities, read_model
from jaxinfer.io.readers.formats import read
from jaxinfer.io.results.saving import load, save

__all__ = [
    "Channel",
    "Problem",
    "Recording",
    "load",
    "quantities",
    "read",
    "read_model",
    "read_problem",
    "save",
]
