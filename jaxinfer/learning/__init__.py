"""A drift of any form, such as a neural network: its likelihood, and training by it."""

from jaxinfer.learning.likelihood import Transitions, action, transitions
from jaxinfer.learning.training import Training, train

__all__ = ["Training", "Transitions", "action", "train", "transitions"]
