"""`equilibria` against roots and eigenvalues that are known exactly."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxinfer as ji


def test_lorenz_in_each_form_of_bounds():
    c = 72**0.5
    exact = [[-c, -c, 27], [0, 0, 0], [c, c, 27]]
    for bounds in [(-50, 50), [(-20, 20), (-20, 20), (-1, 40)], {"z": (0, None)}]:
        found = ji.equilibria(ji.systems.lorenz(), bounds)
        assert (abs(found.states - exact) <= found.error).all() and found.error.max() < 1e-9
        assert found.unstable.tolist() == [2, 1, 2] and found.status == "ok"
    root = 1201**0.5
    assert_allclose(found.eigenvalues[1], [(root - 11) / 2, -8 / 3, -(root + 11) / 2])
    assert ji.equilibria(ji.systems.lorenz(rho=10), {"x": (1, 20)}).stable.tolist() == [True]
    none = ji.equilibria(ji.systems.lorenz(), (40, 50))
    assert repr(none) == "0 equilibria" and none.to_pandas().empty


def test_all_of_many_are_found():
    found = ji.equilibria(ji.Flow(lambda t, x, p: x - x**3, np.ones(5)), (-2, 2))
    assert len(found) == 3**5 and found.stable.sum() == 2**5
    assert (found.unstable == (abs(found.states) < 0.5).sum(1)).all()


def test_roots_at_very_different_scales():
    system = ji.Flow(lambda t, x, p: -(x - 1e-3) * (x - 1) * (x - 500), [1.0])
    assert_allclose(ji.equilibria(system, (0, 1000)).states[:, 0], [1e-3, 1, 500])


def test_a_map_is_judged_by_moduli():
    found = ji.equilibria(ji.systems.logistic(r=3.2), (-1, 2))
    assert_allclose(found.eigenvalues[:, 0], [3.2, -1.2])
    assert not found.stable.any() and ji.equilibria(ji.systems.logistic(r=2.8), (0.1, 1)).stable[0]


def test_angles_count_once_and_a_centre_is_not_stable():
    pendulum = ji.Flow(lambda t, x, p: jnp.array([x[1], -jnp.sin(x[0])]), [1, 0])
    found = ji.equilibria(pendulum, (-10, 10))
    assert_allclose(np.cos(found.states[:, 0]), [-1, 1])
    assert found.unstable.tolist() == [1, 0] and not found.stable.any()


def test_a_conserved_total_keeps_its_value():
    def binding(t, x, p):
        return (x[0] * x[1] - x[2]) * jnp.array([-1.0, -1.0, 1.0])

    found = ji.equilibria(ji.Flow(binding, [2, 2, 0]), (0, 10))
    assert_allclose(found.states, [[1, 1, 1]])
    assert_allclose(found.eigenvalues, [[-3]])


def test_what_is_refused():
    lorenz = ji.systems.lorenz()
    ring = ji.Flow(lambda t, x, p: x * (1 - x @ x), [1, 0])
    for system, bounds, message in [
        (ring, (-2, 2), "not isolated"),
        (ji.systems.duffing(), (-2, 2), "changes with time"),
        (lorenz, (2, -2), "below its upper"),
        (lorenz, 3, "must be .low, high."),
        (lorenz, {"w": (0, 1)}, "unknown variable"),
    ]:
        with pytest.raises(ValueError, match=message):
            ji.equilibria(system, bounds)
    with pytest.raises(ValueError, match="outside jit"):
        jax.jit(lambda rho: ji.equilibria(lorenz.replace(rho=rho), (0, 1)))(1.0)
