"""Observers that no verb uses yet, and the manual's example of one, on every engine."""

import re
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest

import jaxinfer as ji
from jaxinfer.integrate import Ensemble, Observer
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


def test_an_entry_that_a_lane_has_is_refused():
    class Clash(Observer):
        def shapes(self, program):
            return {"steps": ()}

    with pytest.raises(ValueError, match=r"\['steps'\], which a lane has"):
        Ensemble(ROTOR, np.dtype(float), 1e-9).follow({}, (Clash(),), np.ones(1))
