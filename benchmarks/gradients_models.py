"""Design by Adam, a neural drift, and the spectrum of an inferred model.

    python -m benchmarks.gradients_models [lorenz oscillator drift chaos faint cycle] [--keys N]

Designs are re-checked without jaxinfer: Lorenz's by fixed-step RK4, a network's by SciPy.
"""

import argparse
import time

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from scipy.integrate import solve_ivp

import jaxinfer as ji
from benchmarks import design, peers


class Network(eqx.Module):
    layers: eqx.nn.MLP
    leak: float = eqx.field(static=True)

    def __call__(self, t, x, p):
        return self.layers(x) - self.leak * x


def lorenz(keys=20):
    """From random points of the bounds to Lorenz's spectrum."""
    run, errors = peers.plain_vmap(peers.LORENZ, 1000, step=0.01, interval=1), []
    for key in range(keys):
        values = np.random.default_rng(key).uniform(0, 30, 3)
        start = ji.systems.lorenz(**dict(zip(design.BOUNDS, values, strict=True)))
        target = ji.targets.Exponents(design.TARGET)
        found = ji.design(start, target, design.BOUNDS, method=optax.adam(0.01), key=key)
        if found.reached:
            errors.append(np.sum((design.recheck(run, found.params)[0] - design.TARGET) ** 2))
    return f"{len(errors)} of {keys} reached; largest squared error {max(errors):.1e}"


def _period(params):
    w, b, v, c = (params[f"layers.layers.{i}.{name}"] for i in "01" for name in ("weight", "bias"))

    def field(t, x):
        return v @ np.tanh(w @ x + b) + c - x

    def peak(t, x):
        return field(t, x)[0]

    peak.direction = -1
    return np.diff(solve_ivp(field, (0, 400), [1, 0], events=peak, rtol=1e-9).t_events[0])[-1]


def oscillator(keys=10):
    """From a random network of 202 weights, at rest, to a cycle of a period from 3 to 12."""
    errors, rounds = [], []
    for key, period in enumerate(np.linspace(3, 12, keys)):
        layers = eqx.nn.MLP(2, 2, 40, 1, jnp.tanh, key=jax.random.key(key))
        system = ji.Flow(Network(layers, 1.0), [1, 0])
        assert ji.lyapunov_spectrum(system).regime == "fixed point"
        found = ji.design(system, ji.targets.Period(period), method=optax.adam(0.01), key=key)
        if found.reached:
            errors.append(abs(_period(found.params) / period - 1))
            rounds.append(len(found.history))
    return f"{len(errors)} of {keys} reached, in {rounds} rounds; largest error {max(errors):.2%}"


def drift(keys=5):
    """82 weights learn van der Pol from 200,000 samples. The error is that on another run."""
    truth, errors = ji.systems.van_der_pol(noise=[[0], [0.5]]), []
    for key in range(keys):
        recording = ji.simulate(truth, time=4000, dt=0.02, key=key)
        unseen = ji.simulate(truth, time=400, dt=0.02, key=1000 + key).x
        layers = eqx.nn.MLP(2, 2, 16, 1, jax.nn.silu, key=jax.random.key(key))
        learnt, exact = ji.train(Network(layers, 0.0), recording, key=key).system, truth(0, unseen)
        errors.append(np.linalg.norm(learnt(0, unseen) - exact) / np.linalg.norm(exact))
    return "relative errors " + ", ".join(f"{error:.1%}" for error in errors)


def _inferred(truth, length, dt, keys):
    for key in range(keys):
        recording = ji.simulate(truth, time=length, dt=dt, key=key)
        yield ji.inferred_spectrum(ji.infer(recording, ji.bases.polynomial(2)), key=key)


def chaos(keys=100, sigma=1, length=200):
    """Lorenz with noise on each variable."""
    truth = ji.systems.lorenz(noise=sigma * np.eye(3), x0=[-5, -7, 20])
    found = list(_inferred(truth, length, 0.01, keys))
    low, high = np.array([one.interval()[0] for one in found]).T
    widths, mean = (high - low) / 2, np.mean([one.exponents[0] for one in found])
    return (
        f"0.906 covered in {np.sum((low <= 0.906) & (high >= 0.906))} of {keys}; mean {mean:.4f}; "
        f"half-widths {np.median(widths):.3f} in the median and {widths.max():.3f} at most; "
        f"called chaotic in {sum(one.regime == 'chaotic' for one in found)}"
    )


def faint(keys=100):
    """The same from a recording that says far less."""
    return chaos(keys, sigma=2, length=100)


def cycle(keys=100):
    """Rössler's cycle at c = 2.5 with σ = 0.05 on each variable: a model that could be chaotic."""
    truth = ji.systems.rossler(c=2.5, x0=[-3, 0, 0], noise=0.05 * np.eye(3))
    found = list(_inferred(truth, 100, 0.02, keys))
    return (
        f"called chaotic in {sum(one.regime == 'chaotic' for one in found)} of {keys}, periodic in "
        f"{sum(one.regime == 'periodic' for one in found)}; largest probability of chaos "
        f"{max(one.chaotic for one in found):.2f}"
    )


def main():
    parts = {part.__name__: part for part in (lorenz, oscillator, drift, chaos, faint, cycle)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", help=", ".join(parts))
    parser.add_argument("--keys", type=int)
    options = parser.parse_args()
    for name in options.parts or parts:
        start = time.process_time()
        report = parts[name](options.keys) if options.keys else parts[name]()
        print(f"{name}: {report} ({time.process_time() - start:.0f} CPU s)")


if __name__ == "__main__":
    main()
