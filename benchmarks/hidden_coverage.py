"""How often `fit`'s 95% intervals hold the truth, and how often its status is "ok".

python -m benchmarks.hidden_coverage [--seeds 200] [CASE ...]

Each case makes a recording from a seed, and returns its fit and the true values.
"""

import argparse
import time
from collections import Counter

import jax.numpy as jnp
import numpy as np
from scipy.integrate import odeint
from scipy.signal import lfilter

import jaxinfer as ji


def _sir(t, x, p):
    infections = p["beta"] * x[0] * x[1] / 763
    return jnp.array([-infections, infections - p["gamma"] * x[1], p["gamma"] * x[1]])


def _lotka_volterra(t, x, p):
    return jnp.array([x[0] * (p["a"] - p["b"] * x[1]), x[1] * (p["d"] * x[0] - p["c"])])


def _spring(t, x, p):
    return jnp.array([x[1], -p["k"] * x[0] - p["c"] * x[1] - p["cubic"] * x[0] ** 3])


def _pair(t, x, p):
    return jnp.array([p["b"] * x[1] ** 2 - p["a"] * x[0], 1e4 * (jnp.sin(x[0]) - x[1])])


def _brusselator(t, x, p):
    made = x[0] ** 2 * x[1] - p["b"] * x[0]
    return jnp.array([p["a"] - x[0] + made, -made])


SIR = ji.Flow(_sir, [760, 3, 0], {"beta": 1.7, "gamma": 0.447}, names="SIR")
PREY = ji.Flow(_lotka_volterra, [33, 6], {"a": 0.55, "b": 0.028, "c": 0.8, "d": 0.024}, names="xy")
WELL = ji.Flow(
    lambda t, x, p: p["a"] * x + p["b"] * x**3, [1.0], {"a": 1.0, "b": -1.0}, noise=[[0.7]]
)
SPRING = ji.Flow(_spring, [1, 0], {"k": 4, "c": 0.6, "cubic": 0}, noise=[[0], [0.8]], names="xv")
PAIR = ji.Flow(_pair, [1.0, 0.8], {"a": 1.0, "b": 1.0}, noise=np.diag([0.5, 70]))
BURSTS = ji.Flow(_brusselator, [1.0, 1], {"a": 1.0, "b": 8.0}, noise=np.diag([0.02, 0.1]))
RICKER = ji.Map(lambda n, x, p: x + p["r"] - jnp.exp(x), [0.5], {"r": 2.7}, noise=[[0.1]])


def normal(seed, *shape):
    return np.random.default_rng(seed).normal(size=shape)


def off(system, seed, factor=1.4):
    """With each parameter up to this factor off."""
    random = np.random.default_rng([seed, 1])
    return system.replace(
        **{n: v * factor ** random.uniform(-1, 1) for n, v in system.params.items()}
    )


def epidemic(seed):
    """14 daily counts of the infected."""

    def rates(x, t):
        return -1.7 * x[0] * x[1] / 763, (1.7 * x[0] / 763 - 0.447) * x[1]

    return odeint(rates, [760, 3], np.arange(14))[:, 1] + 17 * normal(seed, 14)


def sir(seed, **options):
    return ji.fit(off(SIR, seed), epidemic(seed), 1, observe="I", **options), SIR.params


def sir_known_start(seed):
    return sir(seed, x0_std=0)


def sir_spike(seed):
    y = epidemic(seed)
    y[seed % 14] += 400
    return ji.fit(off(SIR, seed), y, 1, observe="I"), SIR.params


def prey_alone(seed):
    y = ji.simulate(PREY, 20, 0.5).x[:, 0] + 3 * normal(seed, 41)
    return ji.fit(off(PREY, seed), y, 0.5, observe="x"), PREY.params


def spiked(seed, size, samples):
    """The well with 0.5% of its samples hit, and what hit them."""
    x, random = (
        ji.simulate(WELL, (samples - 1) / 100, 0.01, key=seed).x,
        np.random.default_rng(seed),
    )
    spikes = size * random.normal(size=x.shape) * (random.random(x.shape) < 0.005)
    return x + spikes, spikes


def well_spikes(seed):
    fit = ji.fit(off(WELL, seed), spiked(seed, 3 + 7 * (seed % 2), 10_000)[0], 0.01)
    return fit, WELL.params | {"noise": WELL.noise}


def swinging(seed, samples=8000, **changes):
    x = ji.simulate(SPRING.replace(**changes), (samples - 1) / 10, 0.1, key=seed).x[:, 0]
    return x + 0.1 * normal(seed, samples)


def spring(seed, y=None):
    y, free = swinging(seed) if y is None else y, ["k", "c", "noise"]
    fit = ji.fit(off(SPRING, seed), y, 0.1, observe="x", free=free)
    return fit, {"k": 4, "c": 0.6, "noise": SPRING.noise, "measurement_std": 0.1}


def spring_60_samples(seed):
    return spring(seed, swinging(seed, 60))


def spring_short_tracks(seed):
    return spring(seed, np.split(swinging(seed, 2000), 100))


def ricker_map(seed):
    y = ji.simulate(RICKER, 299, key=seed).x + 0.1 * normal(seed, 300, 1)
    truth = {"r": 2.7, "noise": RICKER.noise, "measurement_std": 0.1}
    return ji.fit(off(RICKER, seed, 1.2), y), truth


def stiff_pair(seed):
    """A noisy variable that is 10,000 times as fast as the other, and drives it by its square."""
    y = ji.simulate(PAIR, 200, 0.1, key=seed).x + 0.1 * normal(seed, 2001, 2)
    fit = ji.fit(off(PAIR, seed), y, 0.1, measurement_std=0.1)
    return fit, PAIR.params | {"noise": PAIR.noise}


def bursts(seed, samples=2000, **options):
    """A Brusselator whose rare bursts need far shorter steps than the time between them."""
    y = ji.simulate(BURSTS, samples / 20, 0.05, key=seed).x + 0.05 * normal(seed, samples + 1, 2)
    return ji.fit(off(BURSTS, seed), y, 0.05, **options), BURSTS.params | {"noise": BURSTS.noise}


def wrong_stiffening(seed):
    return spring(seed, swinging(seed, cubic=4.0))


def wrong_changing_stiffness(seed):
    return spring(seed, [swinging(seed, 4000, k=3.5), swinging(seed + 999, 4000, k=4.5)])


def wrong_coloured_noise(seed):
    return spring(seed, swinging(seed) + lfilter([0.04], [1, -0.95], normal(seed + 999, 8000)))


def wrong_baseline(seed):
    return spring(seed, swinging(seed) + np.linspace(-0.15, 0.15, 8000))


TRUE = [sir, sir_known_start, sir_spike, prey_alone, well_spikes, spring, spring_60_samples]
TRUE += [spring_short_tracks, ricker_map, stiff_pair, bursts]
WRONG = [wrong_stiffening, wrong_changing_stiffness, wrong_coloured_noise, wrong_baseline]
CASES = {case.__name__: case for case in TRUE + WRONG}


def measure(case, seeds):
    inside, scores, statuses, undetermined, seconds = [], [], Counter(), Counter(), []
    for seed in range(seeds):
        start = time.process_time()
        try:
            fit, truth = case(seed)
        except ji.FitError:
            statuses["FitError"] += 1
            continue
        seconds.append(time.process_time() - start)
        statuses[str(fit.status)] += 1
        undetermined.update(fit.undetermined)
        rows = [(truth[n], fit.params[n], fit.stderr[n], *fit.intervals[n]) for n in truth]
        true, value, error, low, high = np.array([[np.ravel(a)[-1] for a in row] for row in rows]).T
        inside.append((low <= true) & (true <= high))
        scores.append(np.abs(value - true) / error)
    print(f"{case.__name__}: {dict(statuses)}, {np.median(seconds):.1f} s of CPU a fit")
    if case in TRUE:
        near = np.mean(np.less(scores, 1.96), axis=0).round(3)
        print(f"  {list(truth)}: in the interval {np.mean(inside, axis=0).round(3)},", end=" ")
        print(f"within 1.96 errors {near}, worst {np.max(scores):.1f} errors")
        print(f"  undetermined: {dict(undetermined.most_common(4))}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--seeds", type=int, default=200)
    arguments = parser.parse_args()
    for name in arguments.cases:
        measure(CASES[name], arguments.seeds)
