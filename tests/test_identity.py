"""Every verb answers for the equations as they are at the time of the call."""

import sys
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxinfer as ji

RHO, GAIN, ARRAY = 28.0, 1.0, np.ones(1)


class Holder:
    gain = 1.0

    def value(self):
        return self.gain


HOLDER = Holder()


def helper():
    return 1.0


def gain():
    """1, until `changes` has halved one of its factors."""
    return GAIN * jnp.sum(ARRAY) * HOLDER.value() * helper()


@pytest.fixture
def changes(monkeypatch):
    """Halves `gain()` in each way in turn, and yields its value before that and after each."""

    def changes():
        yield 1.0
        ways = [
            (sys.modules[__name__], "GAIN", 0.5),
            (HOLDER, "gain", 0.5),
            (sys.modules[__name__], "helper", lambda: 0.5),
        ]
        for way in ways:
            with monkeypatch.context() as patch:
                patch.setattr(*way)
                yield 0.5
        ARRAY[0] = 0.5
        yield 0.5

    yield changes()
    ARRAY[0] = 1


def shrink(n, x, p):
    return p["a"] * gain() * x + 1


SHRINK = ji.Map(shrink, [0.0], {"a": 0.8})  # It rests at 1 / (1 − 0.8 gain).
STILL = ji.Map(lambda n, x, p: p["a"] * x + 1, [0.0], {"a": 0.5})  # It rests at 2.
SHAKEN = ji.Map(lambda n, x, p: 0 * x, [0.0], noise=lambda n, x, p: gain() * jnp.ones((1, 1)))
CIRCLE = ji.Flow(lambda t, x, p: (1 - x @ x) * x + jnp.array([-x[1], x[0]]), [1.0, 0])
REST = {"a": [0.8]}


def scaled(x):
    return gain() * x


def beyond_one(x):
    return gain() * (x - 1)


def last(orbit):
    return gain() * orbit.x[-1, 0]


def level(x):
    return x[1] - gain() / 2


def leading(params, spectrum):
    return gain() * params["a"]


def designed(system, target):
    return ji.design(system, target, {"a": (0.05, 0.95)}).params["a"]


def sampled(system, data, **options):
    options |= {"prior": {"a": (0, 1)}, "tolerance": 0.004, "particles": 30}
    return ji.abc(system, [data], [2], **options).mean["a"]


def gain_at(rest):
    return (1 - 1 / np.ravel(rest)[0]) / 0.8


# Each finds out the gain by means of one verb.
VERBS = {
    "field": lambda: (SHRINK(0, [1.0])[0] - 1) / 0.8,
    "simulate": lambda: gain_at(ji.simulate(SHRINK).x[-1]),
    "noise": lambda: ji.simulate(SHAKEN, 1e6).x.std(),
    "spectrum": lambda: np.exp(ji.lyapunov_spectrum(SHRINK).exponents[0]) / 0.8,
    "under jit": lambda: gain_at(jax.jit(lambda s: ji.lyapunov_spectrum(s).state)(SHRINK)),
    "average": lambda: gain_at(ji.average(SHRINK).value),
    "observable": lambda: ji.average(STILL, scaled).value[0] / 2,
    "jacobian": lambda: np.exp(ji.jacobian(SHRINK).value[0]) / 0.8,
    "jacobian's slope": lambda: ji.jacobian(STILL, scaled)["a"][0] / 4,
    "sweep": lambda: gain_at(ji.sweep(SHRINK, REST).state.values),
    "statistic": lambda: ji.sweep(STILL, REST, statistics={"s": last}).s.item() / 5,
    "basins": lambda: gain_at(ji.basins(SHRINK, {"x0[0]": [0.0]}).state.values),
    "orbit diagram": lambda: gain_at(ji.orbit_diagram(SHRINK, REST, points=1).values),
    "strobe": lambda: gain_at(ji.poincare(SHRINK, period=1, points=1).x),
    "surface": lambda: 2 * ji.poincare(CIRCLE, level, points=1).x[0, 1],
    "local exponents": lambda: np.exp(ji.local_exponents(SHRINK, 5).history[-1, 0]) / 0.8,
    "design": lambda: 0.4 / designed(SHRINK, ji.targets.Exponents([np.log(0.4)])),
    "statistic target": lambda: 3 * (1 - designed(STILL, ji.targets.Statistic(last, 3))),
    "function target": lambda: 0.4 / designed(STILL, ji.targets.Function(leading, 0.4)),
    "abc": lambda: 0.4 / sampled(SHRINK, 1.4),
    "observe": lambda: 0.4 / sampled(STILL, 0.4, observe=beyond_one),
}


@pytest.mark.parametrize("verb", VERBS)
def test_a_global_an_attribute_a_helper_and_an_array(verb, changes):
    for expected in changes:
        assert VERBS[verb]() == pytest.approx(expected, rel=0.03)


@pytest.mark.parametrize("verb", [verb for verb in VERBS if verb != "under jit"])
def test_a_changed_array_compiles_nothing(verb, changes, compilations):
    VERBS[verb]()
    compilations.clear()
    ARRAY[0] = 0.5
    assert VERBS[verb]() == pytest.approx(0.5, rel=0.03)
    assert not compilations


def test_a_new_lambda_compiles_nothing(compilations):
    for _ in range(2):
        compilations.clear()
        system = ji.Map(lambda n, x, p: jax.nn.sigmoid(x), [0.0])
        assert ji.average(system, lambda x: x[0] ** 2).value == pytest.approx(0.659046**2)
        ji.simulate(system)
    assert not compilations


def lorenz(t, x, p):
    return jnp.array(
        [p["sigma"] * (x[1] - x[0]), x[0] * (RHO - x[2]) - x[1], x[0] * x[1] - 8 / 3 * x[2]]
    )


def test_lorenz_reads_a_global(tmp_path, monkeypatch):
    for rho, regime in [(28.0, "chaotic"), (10.0, "fixed point")]:
        monkeypatch.setattr(sys.modules[__name__], "RHO", rho)
        system = ji.Flow(lorenz, [1, 1, 1], {"sigma": 10.0})
        assert ji.lyapunov_spectrum(system).regime == regime
        ji.sweep(system, {"sigma": [10.0]}, store=tmp_path / regime)
        assert ji.sweeps.load(tmp_path / regime).regime.item() == regime
        resting = ji.simulate(system, 50, 1).x[-1, 2] == pytest.approx(rho - 1)
        assert resting == (regime == "fixed point")
    with pytest.raises(ValueError, match="other equations"):
        ji.sweep(system, {"sigma": [10.0]}, store=tmp_path / "chaotic")


def test_a_worker_with_other_equations_is_refused(monkeypatch):
    class Client:
        """Its one worker finds this module's functions by name, and another value in it."""

        def get_executor(self, pure):
            monkeypatch.setattr(sys.modules[__name__], "GAIN", 0.5)
            return ThreadPoolExecutor(1)

        def nthreads(self):
            return {"worker": 1}

    with pytest.raises(ValueError, match="a worker computes other equations"):
        ji.sweep(SHRINK, REST, client=Client())
