"""The way to chaos against exact multipliers, and regions that no screen would hit."""

import jax.numpy as jnp
import numpy as np
import pytest

import jaxinfer as ji
from jaxinfer.tuning.judge import Judge
from jaxinfer.tuning.routes import way_to_chaos

CHAOS = ji.targets.Regime("chaotic")


def way(system, name, values):
    judge = Judge(system, CHAOS, {name: (0, 9)}, (), 0, None, None)
    return way_to_chaos(judge.runs(np.array(values)[:, None], 1 << 13))


def test_the_way_of_a_cycle_is_its_signed_multiplier():
    r = np.array([3.1, 3.2, 3.3, 3.4])  # These have period 2, which is one doubling.
    assert way(ji.systems.logistic(), "r", r) + 2 == pytest.approx(4 + 2 * r - r**2, abs=1e-3)


def test_the_way_falls_along_a_flows_cascade():
    found = way(ji.systems.rossler(), "c", [0.41, 2.3, 2.7, 3.2, 3.7, 4.0, 5.7])
    assert np.all(np.diff(found) < 0) and found[-1] == -np.inf
    assert np.round(-found[1:-1] / 2).tolist() == [0, 0, 1, 1, 2]  # The doublings.


def test_chaos_is_found_in_a_hundred_millionth_of_the_bounds():
    def step(n, x, p):
        return (2 + 1.7 * jnp.exp(-4 * jnp.sum((p["w"] - 0.3) ** 2))) * x * (1 - x)

    found = ji.design(ji.Map(step, [0.3], {"w": np.zeros(10)}), CHAOS, {"w": (0, 1)})
    # Chaos needs r > 3.5699: a ball of radius 0.1411, whose volume is 8e-9.
    assert found.reached and np.linalg.norm(found.params["w"] - 0.3) < 0.1411


def test_a_wide_regime_takes_a_handful_of_runs(monkeypatch):
    sizes, runs = [], Judge.runs
    monkeypatch.setattr(Judge, "runs", lambda *a: sizes.append(len(a[1])) or runs(*a))
    assert ji.design(ji.systems.logistic(), CHAOS, {"r": (3.6, 4)})
    assert sum(sizes) <= 2 + 2 + 3  # A pair, the two sides of the point, and its checks.
