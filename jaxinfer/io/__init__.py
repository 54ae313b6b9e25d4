"""Recordings from users' files, and results to and from jaxinfer's own."""

from jaxinfer.io.reading import read
from jaxinfer.io.recording import Channel, Recording
from jaxinfer.io.saving import load, save

__all__ = ["Channel", "Recording", "load", "read", "save"]
