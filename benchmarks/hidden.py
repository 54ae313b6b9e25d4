"""`fit` on hidden variables: the inference paper's Table 2, its speed, and Lorenz through x.

python -m benchmarks.hidden table [--seeds 10]
python -m benchmarks.hidden speed
python -m benchmarks.hidden lorenz [--seeds 8]
"""

import argparse
import itertools
import time

import numpy as np

import jaxinfer as ji

DT, SAMPLES = 0.02, 120_000
HEART = ["x1", "x2", "y1", "y2", "x1^2", "x2^2", "x1*x2", "y1*y2", "x2^2*y2"]
PAPER = [0.014, -44.73, -0.071, 0.17, -0.081, 1.25, 0.415, 0.14, -0.251, 0.17]
FILTERS = {"unscented": None, "extended": ji.filters.Extended()}


def pressure(state):
    return state[0] + state[1]


def surrogate(seed):
    return ji.simulate(ji.systems.two_oscillators(), (SAMPLES - 1) * DT, DT, key=seed).x


def pipeline(signal):
    """The two oscillators as the paper's filters find them. No true value enters."""
    posterior = ji.physiology.butterworth_fit(signal, 1 / DT).posterior
    slow, fast = (dict(zip(posterior.terms, c, strict=True)) for c in posterior.coefficients.T)
    return ji.systems.two_oscillators(
        epsilon1=slow["y1"],
        omega1_squared=-slow["x1"],
        heart=[fast[term] for term in HEART],
        noise=np.eye(4)[:, 2:] * np.sqrt(np.diag(posterior.diffusion)),
    )


def numbers(system):
    """The heart's coefficients and D, then the breathing's."""
    p, d = system.params, np.diag(system.noise[2:]) ** 2
    return np.array([*p["heart"], d[1], p["epsilon1"], p["omega1_squared"], d[0]])


def errors(fit):
    e, d = fit.stderr, 2 * np.diag(fit.params["noise"][2:] * fit.stderr["noise"][2:])
    return np.array([*e["heart"], d[1], e["epsilon1"], e["omega1_squared"], d[0]])


def table(seeds, scheme):
    truth, scores = numbers(ji.systems.two_oscillators()), []
    for seed in range(seeds):
        signal = pressure(surrogate(seed).T)
        start = pipeline(signal)
        fit = ji.fit(start, signal, DT, observe=pressure, filter=scheme)
        found, stderr = numbers(fit.system), errors(fit)
        if seed == 0:
            print("Term of y2'    true     paper  pipeline  likelihood")
            for row in zip(
                [*HEART, "D"], truth, PAPER, numbers(start), found, stderr, strict=False
            ):
                print("{:9}{:10.3f}{:10.3f}{:10.3f}{:10.4f} ± {:.4f}".format(*row))
        scores.append(z := (found - truth) / stderr)
        off = (found - truth)[[5, 7, 9, 12]] / truth[[5, 7, 9, 12]]
        text = "x2^2 {:+.1%}, y1*y2 {:+.1%}, D {:+.1%} and {:+.1%}".format(*off)
        print(f"seed {seed}: largest |z| {np.abs(z).max():.2f}, {text}")
    print(f"all within 3.5 errors: {np.sum(np.abs(scores).max(axis=1) < 3.5)} of {seeds}")
    print(f"rms z {np.sqrt(np.mean(np.square(scores))):.2f}, mean z {np.mean(scores, 0).round(1)}")


def filterpy_pass(signal):
    """Its best case: the true model in plain floats, and one Runge-Kutta step for each sample."""
    from filterpy.kalman import MerweScaledSigmaPoints, UnscentedKalmanFilter

    def field(x1, x2, y1, y2):
        heart = 0.05 * x1 - 45 * x2 - 0.19 * y1 + 0.25 * (1 - x2 * x2) * y2 + 2.55 * x2 * x2
        return y1, y2, 0.1 * (1 - x1 * x1) * y1 - 1.58 * x1, heart + 0.2 * x1 * x2 + 0.11 * y1 * y2

    def step(state, h):
        x1, x2, y1, y2 = state.tolist()
        a = field(x1, x2, y1, y2)
        b = field(x1 + h / 2 * a[0], x2 + h / 2 * a[1], y1 + h / 2 * a[2], y2 + h / 2 * a[3])
        c = field(x1 + h / 2 * b[0], x2 + h / 2 * b[1], y1 + h / 2 * b[2], y2 + h / 2 * b[3])
        d = field(x1 + h * c[0], x2 + h * c[1], y1 + h * c[2], y2 + h * c[3])
        return [
            v + h / 6 * (a[i] + 2 * (b[i] + c[i]) + d[i]) for i, v in enumerate((x1, x2, y1, y2))
        ]

    points = MerweScaledSigmaPoints(4, alpha=0.75**0.5, beta=2, kappa=0)
    ukf = UnscentedKalmanFilter(4, 1, DT, hx=lambda x: (x[0] + x[1],), fx=step, points=points)
    ukf.x, ukf.R = np.array([2.0, 2, 0, 0]), np.array([[1e-9]])
    ukf.Q = 0.2 * np.kron([[DT**3 / 3, DT**2 / 2], [DT**2 / 2, DT]], np.eye(2))
    for value in signal[1:]:
        ukf.predict()
        ukf.update(value)
    return ukf.x


def timed(name, call, *args, **options):
    wall, cpu = time.perf_counter(), time.process_time()
    result = call(*args, **options)
    print(f"{name}: {time.perf_counter() - wall:.1f} s, {time.process_time() - cpu:.1f} s of CPU")
    return result


def speed():
    def whole(signal, scheme):
        return ji.fit(pipeline(signal), signal, DT, observe=pressure, filter=scheme)

    states = surrogate(0)
    for (name, scheme), call in itertools.product(FILTERS.items(), ["first call", "compiled"]):
        fit = timed(f"pipeline and fit, {name}, {call}", whole, pressure(states.T), scheme)
    last = timed("filterpy, one pass", filterpy_pass, pressure(states.T))
    print(f"last state: true {states[-1]}, fit {fit.states[-1]}, filterpy {last}")


def lorenz(seeds, scheme):
    """Each seed starts from another corner of the box of ± 30%, with its noise 3 times too high."""
    system, scores = ji.systems.lorenz(noise=np.eye(3)), []
    truth = np.array([system.params[name] for name in ("sigma", "rho", "beta")])
    corners = itertools.cycle(itertools.product([0.7, 1.3], repeat=3))
    for seed, factors in zip(range(seeds), corners, strict=False):
        x = ji.simulate(system, time=100, dt=DT, key=seed).x[:, 0]
        x += 0.5 * np.random.default_rng(seed).normal(size=x.size)
        start = dict(zip(("sigma", "rho", "beta"), truth * factors, strict=True))
        guess = ji.systems.lorenz(noise=3 * np.eye(3), **start)
        fit = ji.fit(guess, x, DT, observe="x", filter=scheme)
        found, stderr = (
            np.array([part[name] for name in start]) for part in (fit.params, fit.stderr)
        )
        scores.append(z := (found - truth) / stderr)
        print(f"from {factors}: {found.round(3)} ± {stderr.round(3)}, z = {z.round(1)}")
    print(f"all within 3 errors: {np.sum(np.abs(scores).max(axis=1) < 3)} of {seeds}")
    print(f"rms z {np.sqrt(np.mean(np.square(scores))):.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("case", choices=["table", "speed", "lorenz"])
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--filter", choices=FILTERS, default="unscented")
    arguments = parser.parse_args()
    if arguments.case == "speed":
        speed()
    else:
        {"table": table, "lorenz": lorenz}[arguments.case](
            arguments.seeds, FILTERS[arguments.filter]
        )
