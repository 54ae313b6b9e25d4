"""Errors and 95% intervals of means and shares. They take numbers, and NumPy or traced arrays."""

from jaxinfer.dynamics.arrays import Either

Z95 = 1.959964  # standard errors to each end of a normal 95% interval


def student_widening(freedom: Either) -> Either:
    """What widens a standard error so that ±1.96 of it is Student's 95% interval.

    It is within 1% of `exact_student_widening` from 10 degrees of freedom on, and 7% from 4.
    """
    return 1 + 1.3 / freedom


def exact_student_widening(freedom: float) -> float:
    """The same from Student's quantile itself, for few degrees of freedom. It cannot be traced."""
    from scipy.special import stdtrit  # slow to import

    return float(stdtrit(freedom, 0.975)) / 1.96


def share_intervals(counts: Either, total: Either) -> dict[str, Either]:
    """Each "share", with the "low" and the "high" end of Wilson's 95% interval."""
    z2, counts, total = Z95**2, counts * 1.0, total * 1.0
    centre = (counts + z2 / 2) / (total + z2)
    half = (z2 * (counts * (total - counts) / total + z2 / 4)) ** 0.5 / (total + z2)
    return {"share": counts / total, "low": centre - half, "high": centre + half}


def share_stderr(counts: Either, total: Either) -> Either:
    """The standard error of a share under a uniform prior. Unlike the usual one, it is never 0."""
    share = (counts + 1.0) / (total + 2.0)
    return (share * (1 - share) / (total + 3.0)) ** 0.5
