"""Results belong to what a user's function computes at the time of the call.

Each function here reads one gain, the product of a global, an entry of an array and an attribute.
A test doubles each in turn, and knows how the answer must scale.
"""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxinfer as ji
from jaxinfer.plot.canvas import windowless_figure
from tests.compiling import compilations
from tests.inference.recordings import relaxation

X, DT = relaxation(2000, 0.05), 0.05
GLOBAL, POWER = np.ones(1), 1


class Gain:
    def __init__(self):
        self.attribute, array = np.ones(1), np.ones(1)
        self.array, self.closure = array, lambda x: array * x

    def method(self, x):
        return self.attribute * self.closure(GLOBAL * x)

    def field(self, t, x, p):
        return -p["rate"] * self.method(x)


@pytest.fixture
def gain():
    return Gain()


@pytest.fixture
def doubled(gain, monkeypatch):
    """Calls a verb at the gains 1, 2, 4 and 8. Only the first call may compile."""

    def doubled(verb):
        found = [verb()]
        with compilations() as compiled:
            monkeypatch.setitem(globals(), "GLOBAL", 2 * GLOBAL)
            found.append(verb())
            gain.array *= 2
            found.append(verb())
            gain.attribute = 2 * gain.attribute
            found.append(verb())
        assert not compiled
        return np.array(found).reshape(4, -1)

    return doubled


GAINS = np.array([[1.0], [2], [4], [8]])


def assert_constant(values, rtol=1e-6):
    assert_allclose(values, np.broadcast_to(values[0], values.shape), rtol)


def test_infer(gain, doubled):
    assert_constant(GAINS * doubled(lambda: ji.infer(X, gain.method, DT).coefficients))


def test_infer_windows(gain, doubled):
    found = doubled(lambda: ji.infer_windows(X, gain.method, DT, window=50).coefficients)
    assert_constant(GAINS * found)


def test_the_known_part(gain, doubled):
    found = doubled(lambda: ji.infer(X, lambda x: x, DT, known=gain.method).coefficients)
    assert_constant(GAINS + found)


def test_the_diffusions_basis(gain, doubled):
    def coefficients():
        found = ji.infer(X, lambda x: x, DT, diffusion=lambda x: gain.method(1 + x**2))
        return found.diffusion_coefficients

    assert_constant(GAINS * doubled(coefficients))


def test_a_subclass_of_basis(gain, doubled):
    class Own(ji.bases.Basis):
        scale: float

        def __call__(self, x, t=0.0):
            return self.scale * gain.method(x)

        def labels(self, names):
            return [f"{self.scale} x"]

    scales = iter([1.0, 0.5, 0.25, 0.125])
    assert_constant(doubled(lambda: ji.infer(X, Own(next(scales)), DT).coefficients))


def test_a_changed_power_changes_the_labels_and_the_answer(monkeypatch):
    def power(x):
        return x**POWER

    assert ji.infer(X, power, DT).terms == ["x1"]
    monkeypatch.setitem(globals(), "POWER", 3)
    changed = ji.infer(X, power, DT)
    with compilations() as compiled:
        cubic = ji.infer(X, lambda y: y**3, DT)
    assert changed.terms == ["x1^3"] and not compiled
    assert_array_equal(changed.coefficients, cubic.coefficients)


def test_a_helper_under_jit_is_read_anew(monkeypatch):
    basis = ji.bases.custom(jax.jit(lambda x: x**POWER))
    assert basis.labels(["x"]) == ["x"]
    monkeypatch.setitem(globals(), "POWER", 2)
    assert basis.labels(["x"]) == ["x^2"]


def test_a_posteriors_system_and_its_picture(gain, doubled):
    posterior = ji.infer(X, gain.method, DT)

    def drifts():
        axes = ji.plot.drift(posterior, axes=windowless_figure(3, 3))
        top = axes.collections[0].get_paths()[0].vertices[:, 1].max()
        return posterior.system(0, [1.0])[0], top

    assert_constant(doubled(drifts) / GAINS)


def test_diagnostics(gain, doubled):
    posterior = ji.infer(X, gain.method, DT)

    def spread_and_memory():
        found = posterior.diagnostics()
        return np.ptp(found.quantiles.simulated[[15, 83]]), found.checks["correlation"].passed

    spreads, passed = doubled(spread_and_memory).T
    assert_allclose(spreads * GAINS[:, 0] ** 0.5, spreads[0], rtol=0.25)  # σ² = D / (2 rate)
    assert passed[0] and not passed[-1]


@pytest.mark.parametrize("change", ["global", "array", "attribute"])
@pytest.mark.parametrize("role", ["basis", "known", "diffusion"])
def test_update_does_not_mix_old_sums_with_new(gain, monkeypatch, tmp_path, role, change):
    roles = {
        "basis": {"basis": gain.method},
        "known": {"basis": lambda x: x, "known": gain.method},
        "diffusion": {"basis": lambda x: x, "diffusion": lambda x: gain.method(1 + x**2)},
    }[role]
    first = ji.infer(X[:1000], dt=DT, **roles)
    first.save(tmp_path / "first.npz")
    both = first, ji.load(tmp_path / "first.npz", **roles)
    whole = ji.infer(X, dt=DT, **roles).coefficients
    for posterior in both:
        assert_allclose(posterior.update(X[1000:]).coefficients, whole)
    if change == "global":
        monkeypatch.setitem(globals(), "GLOBAL", 2 * GLOBAL)
    elif change == "array":
        gain.array *= 2
    else:
        gain.attribute = 2 * gain.attribute
    for posterior in both:
        with pytest.raises(ValueError, match="has changed since the earlier data"):
            posterior.update(X[1000:])


def test_action(gain, doubled):
    flow, steps = ji.Flow(gain.field, [0.0], {"rate": 1.0}), ji.transitions(X, DT)
    rates = iter(1 / GAINS[:, 0])
    assert_constant(doubled(lambda: ji.action(flow.replace(rate=next(rates)), steps, [[1.0]])))


def test_train(gain, doubled):
    flow = ji.Flow(gain.field, [0.0], {"rate": 0.0})
    rates = doubled(lambda: ji.train(flow, X, DT, rounds=1, batch=64).system.params["rate"])
    assert_constant(GAINS * rates, rtol=0.3)


def test_the_optimiser(gain, doubled):
    """Steps of a constant size move the rate in proportion to that size."""
    flow = ji.Flow(lambda t, x, p: -p["rate"] * x, [0.0], {"rate": 0.0})
    rise = optax.stateless(lambda slopes, _: {"rate": 1e-4 * gain.method(jnp.ones(1))[0]})
    rates = doubled(lambda: ji.train(flow, X, DT, rounds=1, method=rise).system.params["rate"])
    assert_constant(rates / GAINS)


def test_fit_its_likelihood_and_its_picture(gain, doubled):
    """With the gain g in all three, the rate is 1 / g of the first, and the noise's size 1 / g²."""

    def noise(t, x, p):
        return gain.method(p["size"])[None]

    flow = ji.Flow(gain.field, [0.0], {"rate": 1.0, "size": 1.0}, noise=noise)
    gains, fits = iter(GAINS[:, 0]), []

    def numbers():
        g = next(gains)
        start, unit = flow.replace(rate=1 / g, size=1 / g**2), {"rate": 1 / g, "size": 1 / g**2}
        options = {"observe": gain.method, "measurement_std": 0.01, "filter": ji.filters.Extended()}
        fits.append(fit := ji.fit(start, X[:300], DT, x0_std=1 / g, **options))
        drawn = fits[0].plot(windowless_figure(3, 3)).axes[0].lines[1].get_ydata().max() / g
        likelihood = fits[0].log_likelihood(unit) - fit.log_likelihood(unit)
        return fit.params["rate"] * g, fit.params["size"] * g**2, drawn, likelihood

    found = doubled(numbers)
    assert_constant(found[:, :3], rtol=0.01)
    # The first fit's belief about the first state is g times too wide for the later equations.
    assert_allclose(found[:, 3], -np.log(GAINS[:, 0]), atol=0.6)


def test_the_unscented_filter(gain, doubled):
    prior, none, one = ji.filters.Gaussian(jnp.ones(1), jnp.eye(1)), jnp.zeros((1, 1)), jnp.eye(1)

    def residual():
        functions = gain.method, lambda x: gain.method(x)
        return ji.filters.unscented_filter(prior, none, *functions, none, one)[1].whitened

    assert_allclose(doubled(residual), -(GAINS**2) / np.sqrt(GAINS**4 + 1), rtol=1e-6)


def test_a_users_filter():
    class Widened:
        def transform(self, function, belief):
            mean, slope, bend = ji.filters.Extended().transform(function, belief)
            return ji.filters.Linearised(mean, self.by * slope, bend)

    scheme, one = Widened(), jnp.eye(1)
    prior = ji.filters.Gaussian(jnp.zeros(1), one)
    for scheme.by in (1, 2):
        found = ji.filters.unscented_filter(prior, one, identity, identity, 0 * one, one, scheme)
        assert found[1].whitened.item() == pytest.approx((scheme.by**4 + 1) ** -0.5)


def identity(x):
    return x


def test_a_posterior_with_a_users_basis_can_be_pickled():
    posterior = ji.infer(X[:1000], identity, DT)
    updated = (one.update(X[1000:]) for one in (posterior, pickle.loads(pickle.dumps(posterior))))
    assert_array_equal(*(one.coefficients for one in updated))
