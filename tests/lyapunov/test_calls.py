"""The verb's contract: transformations, compilation, parameters, progress and bad input."""

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxinfer as ji
from jaxinfer.dynamics import progress
from jaxinfer.lyapunov import course
from tests.lyapunov.cases import assert_within_errors, hopf


def test_inside_jit_and_vmap():
    @jax.jit
    @jax.vmap
    def spectra(rho):
        spectrum = ji.lyapunov_spectrum(ji.systems.lorenz(rho=rho), time=300)
        return spectrum, spectrum.regime == "chaotic"

    found, chaotic = spectra(jnp.array([0.5, 28.0, 160.0]))
    assert found.exponents.dtype == np.float32
    assert found.engine == ji.lyapunov_spectrum(ji.systems.henon()).engine
    assert chaotic.tolist() == [False, True, False]
    assert found.regime.tolist() == ["fixed point", "chaotic", "periodic"]
    origin = np.sort([*np.roots([1, 11, 10 * (1 - 0.5)]), -8 / 3])[::-1]
    assert_within_errors(found[:2], [origin, [0.9056, 0, -14.5723]])


def test_a_system_passes_through_jit_with_x64():
    with jax.enable_x64(True):
        spectrum = jax.jit(ji.lyapunov_spectrum)(ji.systems.henon())
        assert spectrum.exponents.dtype == np.float64
        assert_within_errors(spectrum, [0.41922, -1.62319])


def test_eager_calls_give_float64_and_change_no_setting():
    spectrum = ji.lyapunov_spectrum(hopf(1.0, 1.0))
    assert isinstance(spectrum.exponents, np.ndarray)
    assert spectrum.exponents.dtype == np.float64
    assert jnp.zeros(1).dtype == np.float32


def test_new_values_never_recompile(compilations):
    def field(t, x, p):
        return jnp.array([x[1], p["mu"] * (1 - x[0] ** 2) * x[1] - x[0]])

    system = ji.Flow(field, [2, 0], {"mu": 1.0})
    # Each certificate is compiled when an orbit first needs it, so these meet both kinds.
    assert ji.lyapunov_spectrum(system).regime == "periodic"
    assert ji.lyapunov_spectrum(system.replace(mu=-1.0, x0=[1, 0])).regime == "fixed point"
    compilations.clear()
    ji.lyapunov_spectrum(system.replace(mu=2.0, x0=[1, 1]), time=77, key=5)
    ji.lyapunov_spectrum(system, over={"mu": np.linspace(1, 2, 37)}, tolerance=1e-6)
    assert not compilations
    ji.lyapunov_spectrum(ji.Flow(lambda t, x, p: 1.25 * field(t, x, p), [2, 0], {"mu": 1.0}))
    assert compilations


def test_a_modules_arrays_are_parameters():
    class Leak(eqx.Module):
        layers: list

        def __call__(self, t, x, p):
            return self.layers[0](jnp.tanh(x)) - x

    layer = eqx.nn.Linear(5, 5, use_bias=False, key=jax.random.key(0))
    weights = np.random.default_rng(0).normal(size=(3, 5, 5)) / 8
    weights += weights.mT
    system = ji.Flow(Leak([layer]), np.ones(5))
    spectra = ji.lyapunov_spectrum(system, k=2, over={"layers.0.weight": weights})
    assert_within_errors(spectra, np.linalg.eigvalsh(weights)[:, :-3:-1] - 1, errors=4)


def test_keys_repeat_and_differ():
    def largest(key):
        return ji.lyapunov_spectrum(ji.systems.henon(), key=key).exponents[0]

    assert largest(None) == largest(0)
    assert largest(jax.random.key(3)) == largest(3) != largest(4)


def test_results_do_not_depend_on_chunks(monkeypatch):
    over = {"a": np.linspace(0.2, 1.5, 100)}
    whole = ji.lyapunov_spectrum(ji.systems.henon(), over=over)
    monkeypatch.setattr(course, "_CHUNK", 200)
    monkeypatch.setattr(course, "_CPU_CHUNK", 200)
    chunked = ji.lyapunov_spectrum(ji.systems.henon(), over=over)
    np.testing.assert_allclose(chunked.exponents, whole.exponents, rtol=1e-9)
    assert np.all(chunked.regime == whole.regime)


def test_progress_is_drawn_only_on_request_outside_a_terminal(monkeypatch, capsys):
    monkeypatch.setattr(progress, "DELAY", 0)
    ji.lyapunov_spectrum(ji.systems.henon())
    assert capsys.readouterr() == ("", "")
    ji.lyapunov_spectrum(ji.systems.henon(), progress=True)
    assert "spectra" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"time": 0}, "time must be positive"),
        ({"time": 1, "steps": 1}, "give one of them"),
        ({"k": 4}, "k must be a whole number from 1 to 3"),
        ({"over": {"Rho": [1]}}, "unknown parameter 'Rho'.*Did you mean 'rho'"),
        ({"over": {"rho": 1}}, r"must have shape \(members\)"),
        ({"over": {"rho": []}}, r"must have shape \(members\)"),
        ({"over": {"x0": np.ones((2, 4))}}, r"must have shape \(members, 3\)"),
        ({"over": {"rho": [1, 2], "beta": [1]}}, "equally long"),
        ({"over": {"rho": ["a"]}}, "real numbers"),
        ({"engine": "fast"}, "unknown engine"),
        ({"solver": "Tsit5"}, "must be a diffrax solver"),
        ({"solver": diffrax.Tsit5(), "engine": "native"}, "cannot run this system"),
        ({"dtype": np.float16}, "float32 or float64"),
        ({"tolerance": 1e-9, "dtype": np.float32}, "tolerance must lie between"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ji.lyapunov_spectrum(ji.systems.lorenz(), **options)


def test_too_many_tangents_are_refused():
    with pytest.raises(ValueError, match="ask for fewer exponents"):
        ji.lyapunov_spectrum(ji.systems.lorenz96(5000))
