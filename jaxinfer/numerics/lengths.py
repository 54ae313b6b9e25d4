"""Running until a mean is precise: how long the next run should be.

A run that misses its aim becomes the transient of a longer one. These functions can be traced.
"""

from jaxinfer.dynamics.arrays import Either

# The error is itself an estimate, and a run that just misses the aim would cost a whole one more.
_MARGIN = 1.2


def needed_length(length: Either, stderr: Either, aim: Either) -> Either:
    """The length at which the standard error of a run would have fallen to `aim`."""
    return length * (stderr / aim) ** 2


def next_length(
    length: Either, needed: Either, longest: Either, least: float = 4, most: float = 64
) -> Either:
    """A little more than is `needed`, but no more than `longest`.

    Runs grow by a factor of `least` or more, so that the earlier ones cost little beside the last.
    They grow by `most` at most, since a short run can misjudge its error by far.
    """
    return (needed * _MARGIN).clip(least * length, most * length).clip(max=longest)
