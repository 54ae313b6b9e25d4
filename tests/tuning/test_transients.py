"""Chaos that dies out is not a design."""

import numpy as np
import pytest

import jaxinfer as ji
from jaxinfer.tuning.judge import SHORTEST_CHECK, Judge


@pytest.mark.heavy
def test_chaos_that_outlasts_the_check_but_ends_on_a_cycle():
    """Here half of all orbits are still chaotic after the check's 2,000 time units."""
    circuit, target = ji.systems.circuit(a=0.341735), ji.targets.Regime("chaotic")
    assert ji.lyapunov_spectrum(circuit, time=50_000).exponents[0] < 1e-3
    judge = Judge(circuit, target, {"a": (0.3417349, 0.3417351)}, (), 0, None, None)
    assert not any(judge.check(np.array([0.5]), SHORTEST_CHECK).reached for _ in range(8))
