"""The five oscillators of Smelyanskiy and others: recovery, and their Table 1 and Figs. 1b and 2.

python -m benchmarks.five_oscillators [--seeds 5] [--figure five_oscillators.png]
"""

import argparse

import jax.numpy as jnp
import numpy as np

import jaxinfer as ji

DT = 0.02
UPPER = np.triu_indices(5)


def basis(state):
    """The paper's 20 terms."""
    x, y = state[:5], state[5:]
    return jnp.concatenate([x, y, x * jnp.roll(x, -1), x**2 * y])


def truth(system):
    """The coefficients of `basis` (terms × equations), and the diffusion matrix."""
    p = system.params
    ring = np.diag(p["gamma_next"]) + np.roll(np.diag(p["gamma_previous"]), -1, axis=0)
    damping = np.diag(p["epsilon"])
    coefficients = np.vstack([p["eta"].T - np.diag(p["omega"]), damping, ring, -damping])
    return coefficients, (system.noise @ system.noise.T)[5:, 5:]


def record(system, samples, seed):
    return ji.simulate(system, time=samples * DT, dt=DT, key=seed).x[1:]


def fit(states, **options):
    return ji.infer(states[:, :5], basis, dt=DT, order=2, velocities=states[:, 5:], **options)


def in_blocks(states, size, **options):
    """The posterior after each block."""
    posterior = None
    for block in np.split(states, len(states) // size):
        if posterior is None:
            posterior = fit(block, **options)
        else:
            posterior = posterior.update(block[:, :5], velocities=block[:, 5:])
        yield posterior


def errors(posterior, system):
    """The z of all 115 numbers, and the relative errors of the coefficients and of D in norm."""
    c, diffusion = truth(system)
    dc, dd = posterior.coefficients - c, posterior.diffusion - diffusion
    z = np.append(dc / posterior.stderr, (dd / posterior.diffusion_stderr)[UPPER])
    return z, np.linalg.norm(dc) / np.linalg.norm(c), np.linalg.norm(dd) / np.linalg.norm(diffusion)


def recovery(system, records):
    ways = {
        "default": fit,
        "default, float32": lambda s: fit(s, dtype=np.float32),
        "positions alone": lambda s: ji.infer(s[:, :5], basis, dt=DT, order=2),
        "velocities alone": lambda s: ji.infer(None, basis, dt=DT, order=2, velocities=s[:, 5:]),
        "midpoint": lambda s: fit(s, method="midpoint"),
        "uncompensated": lambda s: fit(s, method="uncompensated"),
    }
    print(f"{len(records)} records of a million samples: rms z, and the worst relative errors")
    fits = {name: [way(states) for states in records] for name, way in ways.items()}
    for name, posteriors in fits.items():
        z, c, diffusion = zip(*(errors(p, system) for p in posteriors), strict=True)
        rms = np.sqrt(np.mean(np.square(z)))
        print(f"  {name:18} z {rms:5.2f}   coefficients {max(c):6.2%}   D {max(diffusion):6.2%}")
    whole = fits["default"][0]
    *_, blocks = in_blocks(records[0], 5000)
    for name, other in [("200 blocks", blocks), ("float32", fits["default, float32"][0])]:
        gap = np.abs((other.coefficients - whole.coefficients) / whole.stderr).max()
        print(f"  {name} against one fit: at most {gap:.2g} standard errors apart")
    return whole


def table(system, posterior):
    c, diffusion = truth(system)
    rows = {"ε4": 8, "−ω4": 3, "η41": 0, "η42": 1, "η43": 2, "η45": 4, "γ43": 12, "γ45": 13}
    print("Table 1, the fourth oscillator: true, inferred, standard error")
    for name, i in rows.items():
        found = posterior.coefficients[i, 3], posterior.stderr[i, 3]
        print(f"  {name:4}", *(f"{value:8.4f}" for value in (c[i, 3], *found)))
    for j in range(3):
        found = posterior.diffusion[3, j], posterior.diffusion_stderr[3, j]
        print(f"  D4{j + 1} ", *(f"{value:8.4f}" for value in (diffusion[3, j], *found)))


def figure(system, states, path):
    import matplotlib.pyplot as plt

    _, (left, middle, right) = plt.subplots(1, 3, figsize=(15, 4.5), layout="constrained")
    c, diffusion = truth(system)
    path_of = list(in_blocks(states[:80_000], 800))
    blocks = np.arange(1, len(path_of) + 1)
    for i in (5, 15, 1, 2, 3, 4, 14):
        mean, error = np.array([(p.coefficients[i, 0], p.stderr[i, 0]) for p in path_of]).T
        (line,) = left.plot(blocks, mean, label=path_of[0].terms[i])
        left.fill_between(blocks, mean - error, mean + error, color=line.get_color(), alpha=0.15)
        left.axhline(c[i, 0], color=line.get_color(), linestyle=":")
    left.set(title="Fig. 1b: the first oscillator", xlabel="blocks of 800", ylim=(-0.5, 0.5))
    for j in range(5):
        (line,) = middle.plot(blocks, [p.diffusion[0, j] for p in path_of], label=f"D1{j + 1}")
        middle.axhline(diffusion[0, j], color=line.get_color(), linestyle=":")
    middle.set(title="Fig. 1b, inset: diffusion", xlabel="blocks of 800")

    print("Fig. 2, ε1 = 0.25 from 200,000 samples")
    for factor in (1, 2):
        noisy = record(ji.systems.five_oscillators(noise=system.noise * factor**0.5), 200_000, 0)
        for method, style in [("midpoint", "-"), ("uncompensated", "--")]:
            fits = list(in_blocks(noisy, 5000, method=method))
            label, values = f"{method}, {factor}D", [p.coefficients[5, 0] for p in fits]
            right.plot(np.arange(1, 41), values, style, color=f"C{factor}", label=label)
            print(f"  {label:18} {values[-1]:.3f} ± {fits[-1].stderr[5, 0]:.3f}")
    right.axhline(c[5, 0], color="black", linestyle=":")
    right.set(title="Fig. 2: ε1", xlabel="blocks of 5,000")
    for axes in (left, middle, right):
        axes.legend(ncols=2, fontsize="small")
    plt.savefig(path, dpi=100)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--figure", help="where to draw Figs. 1b and 2")
    arguments = parser.parse_args()
    system = ji.systems.five_oscillators()
    records = [record(system, 10**6, seed) for seed in range(arguments.seeds)]
    table(system, recovery(system, records))
    if arguments.figure:
        figure(system, records[0], arguments.figure)
