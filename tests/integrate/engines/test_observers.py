"""Observers that no verb uses yet, and the manual's example of one, on every engine."""

import re
from dataclasses import dataclass
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
from jaxtyping import Array, Float

import jaxinfer as ji
from jaxinfer.integrate import Ensemble, Observer, State
from jaxinfer.integrate.observers.samples import Samples

ROTOR = ji.Flow(lambda t, x, p: jnp.array([x[1], -x[0]]), [1.0, 0])


@pytest.fixture(params=["portable", "fused", "gpu"])
def engine(request):
    return "portable" if request.param == "portable" else request.getfixturevalue(request.param)


@pytest.fixture(scope="module")
def example():
    page = Path(__file__).parents[3] / "docs" / "contributing.md"
    names = {}
    exec(re.search(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.S)[1], names)
    return names["ArcLength"]()


def test_the_manuals_observer_runs_beside_another(example, engine):
    ensemble, radii = Ensemble(ROTOR, np.dtype(float), 1e-9, engine=engine), np.array([1.0, 3])
    starts = {"x0": np.outer(radii, [1, 0])}
    records = ensemble.follow(starts, (example, Samples()), np.array([1.0, 2])).records
    assert records[..., 0] == pytest.approx(np.outer(radii, [1, 2]), rel=1e-7)
    assert records[..., 1] == pytest.approx(np.outer(radii, np.cos([1, 3])), abs=1e-7)


class Count(State):
    steps: Float[Array, ""]
    squares: Float[Array, "variables"]


@dataclass(frozen=True)
class Squares(Observer[Count]):
    """Sums the squares of a map's states, times a weight. A lane has `steps` of its own."""

    weight: float

    def shapes(self, program):
        return Count.shaped(variables=program.model.size)

    def observe(self, lane, step):
        own = lane.own
        return Count(steps=own.steps + 1, squares=own.squares + self.weight * step.x.end**2)

    def record(self, lane):
        return jnp.append(lane.own.steps, lane.own.squares)


def test_each_observer_has_a_state_of_its_own(engine):
    doubling = ji.Map(lambda n, x, p: 2 * x, [1.0, 3])
    ensemble = Ensemble(doubling, np.dtype(float), 1e-9, engine=engine)
    records = ensemble.follow({}, (Squares(1), Squares(-2)), np.array([1.0, 1])).records
    assert records[0].tolist() == [[1, 4, 36, 1, -8, -72], [2, 20, 180, 2, -40, -360]]


def test_an_entry_that_was_not_declared_is_refused():
    with pytest.raises(TypeError, match=r"Count has no entries \['step'\]"):
        Count().replace(step=1)
