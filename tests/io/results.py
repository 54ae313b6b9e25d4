"""A small result of each kind, made once for the tests of saving, conversion and plots."""

from functools import cache
from pathlib import Path

import jax.numpy as jnp
import numpy as np

import jaxinfer as ji
from tests.inference.recordings import relaxation

X = relaxation(1600, 0.05)
FIRST, REST = X[:1000], X[1000:]
LINEAR = ji.bases.polynomial(1)


def own_terms(x):
    return {"1": jnp.ones(()), "tanh": jnp.tanh(x[0])}


def decay(t, x, p):
    return -p["rate"] * x


DECAY = ji.Flow(decay, [0.0], {"rate": 0.7}, noise=[[0.8]])


def _samples():
    times, data = np.arange(1, 7), [0.3]
    for _ in times:
        data.append(2.8 * data[-1] * (1 - data[-1]))
    options = {"prior": {"r": (2, 3)}, "tolerance": 0.002, "particles": 50}
    return ji.abc(ji.systems.logistic(), data[1:], times, **options)


def _phases():
    walks = np.cumsum(np.random.default_rng(0).normal(0, 0.03, (1500, 2)), axis=0)
    signals = np.cos(np.outer(np.arange(1500) / 10, [6.0, 7.3]) + walks)
    return ji.physiology.phases(signals, 10, names=["a", "b"])


def _design():
    wanted = [ji.targets.Exponents([-0.5]), ji.targets.Threshold("x", above=0.1)]
    return ji.design(ji.systems.logistic(), wanted, {"r": (2.1, 2.9)}, log=["r"])


def _butterworth():
    t, noise = np.arange(1500) / 25, np.cumsum(np.random.default_rng(0).normal(size=(2, 1500)), 1)
    return ji.physiology.butterworth_fit(np.sin(np.outer([1, 6.7], t) + 0.002 * noise).sum(0), 25)


MAKERS = {
    "trajectory": lambda: ji.simulate(ji.systems.henon(), 200),
    "spectrum": lambda: ji.lyapunov_spectrum(ji.systems.logistic(r=3.2)),
    "spectra": lambda: ji.lyapunov_spectrum(ji.systems.logistic(), over={"r": [2.5, 3.2, 4, 5]}),
    "finite time": lambda: ji.finite_time_exponents(ji.systems.henon(), 20),
    "local": lambda: ji.local_exponents(ji.systems.logistic(r=3.9), time=200),
    "sweep": lambda: ji.sweep(ji.systems.logistic(), {"r": [2.5, 3.2, 4, 5]}),
    "orbits": lambda: ji.orbit_diagram(ji.systems.logistic(), {"r": [2.5, 3.2]}, points=8),
    "average": lambda: ji.average(ji.systems.logistic(r=3.2)),
    "jacobian": lambda: ji.jacobian(ji.systems.logistic(r=3.2)),
    "equilibria": lambda: ji.equilibria(ji.systems.logistic(), (0, 1)),
    "bifurcations": lambda: ji.bifurcations(ji.systems.logistic(), {"r": (2.5, 3.7)}, sweep=16),
    "phase_response": lambda: ji.phase_response(ji.systems.van_der_pol()),
    "transverse": lambda: ji.transverse_exponents(ji.systems.logistic(), "x", [0.0, 0.5], time=640),
    "design": _design,
    "nearest": lambda: ji.nearest(ji.systems.logistic(r=2.5), ji.targets.Exponents([-0.5])),
    "samples": _samples,
    "posterior": lambda: ji.infer(FIRST, LINEAR, 0.05, diffusion=LINEAR),
    "own_posterior": lambda: ji.infer(FIRST, own_terms, 0.05),
    "diagnostics": lambda: ji.infer(FIRST, LINEAR, 0.05).diagnostics(),
    "windows": lambda: ji.infer_windows(X, LINEAR, 0.05, window=20),
    "inferred_spectrum": lambda: ji.inferred_spectrum(made("posterior"), draws=16, time=50),
    "training": lambda: ji.train(DECAY, X, 0.05, rounds=3),
    "fit": lambda: ji.fit(DECAY, X[:300], 0.05, measurement_std=0.01),
    "map": lambda: ji.infer(FIRST, ji.bases.confining(FIRST, 3), discrete=True),
    "confined": lambda: ji.infer(
        X, ji.bases.confining(X, 3), 0.05, diffusion=ji.bases.positive(X, 3)
    ),
    "reconstruction": lambda: ji.reconstruct(made("trajectory").x[:, 0]),
    "forecast": lambda: ji.forecast(DECAY, 2, paths=64),
    "density": lambda: ji.density(DECAY, time=20),
    "passage": lambda: ji.first_passage(DECAY, lambda x: x[0] - 0.5, runs=64),
    "potential": lambda: ji.potential(DECAY, (-1, 1)),
    "entropy_production": lambda: ji.entropy_production(DECAY, time=20),
    "ranking": lambda: ji.compare([made("posterior")], REST, 0.05),
    "cardio": lambda: ji.physiology.cardiorespiratory(
        ji.physiology.simulated_pulse(1.3, 0.3, time=130)[::5], 10
    ),
    "phase_posterior": lambda: made("cardio").posterior,
    "link": lambda: made("cardio").coupling,
    "phases": _phases,
    "coupling": lambda: ji.physiology.phase_coupling(made("phases")),
    "butterworth": _butterworth,
}


@cache
def made(name):
    return MAKERS[name]()


@cache
def _stored():
    return ji.load(Path(__file__).with_name("format-1.npz"), basis=own_terms, system=DECAY)


def example(name):
    """As it comes from a file, where there is one: that takes no compilation."""
    return _stored()[name] if name in _stored() else made(name)
