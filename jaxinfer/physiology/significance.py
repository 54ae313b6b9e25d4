"""The p-values of a network's links, from the evidence for each in the data and in surrogates."""

import numpy as np
from jaxtyping import Float

LEVEL = 0.05
SURROGATES = 999


def p_values(evidence: Float[np.ndarray, "links draws"]) -> Float[np.ndarray, "links 2"]:
    """Each link's own p-value, and the one adjusted for the others. The first draw is the data's.

    The adjustment is Westfall and Young's step-down. A link is compared with the largest, in each
    surrogate, of all links that are no clearer than itself. So the chance of any false link is
    held without more surrogates for more links, and real links do not count against the rest.
    """
    rising = np.argsort(evidence[:, 0])
    steps = np.mean(np.maximum.accumulate(evidence[rising]) >= evidence[rising, :1], axis=1)
    adjusted = np.maximum.accumulate(steps[::-1])[::-1][np.argsort(rising)]
    return np.stack([np.mean(evidence >= evidence[:, :1], axis=1), adjusted], axis=1)
