"""From one channel or a few, without equations, to a map on delay vectors and its exponent."""

from jaxinfer.embedding.reconstruction import Reconstruction, reconstruct

__all__ = ["Reconstruction", "reconstruct"]
