"""Time the GPU's engines beside the host's and vmapped diffrax, and some other verbs.

    python -m benchmarks.gpu [lorenz] [teams] [paths] [verbs] [training]

Each time is that of a whole warm call, from NumPy arrays to NumPy arrays, with full spectra.
diffrax has the settings that are tuned in `benchmarks.spectra`. Its cost is proportional to the
horizon, so it runs for a short one, and its time is scaled up. So is that of the cores, which
take a large ensemble in chunks anyway, and run only its first members. The share of the peak counts
only the averaging's own arithmetic, against this card's rate in a loop of multiply-adds.

`training` gives a gradient step through the finite-time exponents of a network in float32, as
`benchmarks.training` does.
"""

import sys
from functools import partial
from time import perf_counter

import jax
import numpy as np

import jaxinfer as ji
from benchmarks import design, fits, five_oscillators, hes1, peers
from benchmarks.sizes import main
from benchmarks.training import compare as beside_the_recipe
from benchmarks.training import network_losses
from jaxinfer.dynamics.precision import working_precision
from jaxinfer.integrate.codegen.source import kernel_source
from jaxinfer.integrate.model import Model
from jaxinfer.integrate.observers.tangents import Tangents
from jaxinfer.integrate.program import Program

HEADING = "type   size  members   time  engine     seconds  × cuda  of peak  mean exponents"
# Members, units of time, and what runs beside the CUDA engine.
ROWS = {
    np.float64: [
        (7, 1000, ["native"]),
        (1024, 1000, ["native", "portable", "diffrax"]),
        (1 << 17, 10_000, ["native"]),
        (1 << 20, 1000, ["diffrax"]),
    ],
    np.float32: [(1 << 17, 10_000, []), (1 << 20, 1000, ["diffrax"])],
}
ON_THE_CORES = 8192  # The most members that they run.
MULTIPLY_ADDS = """
extern "C" __global__ void run(REAL* out, REAL a, REAL b) {
  REAL x[8];
  for (int j = 0; j < 8; ++j) x[j] = threadIdx.x + j;
  for (int i = 0; i < 4096; ++i)
    for (int j = 0; j < 8; ++j) x[j] = x[j] * a + b;
  for (int j = 1; j < 8; ++j) x[0] += x[j];
  out[blockIdx.x * blockDim.x + threadIdx.x] = x[0];
}"""


def best(run):
    """The least time of the runs that fit in 1 s, and the result."""
    seconds = []
    while sum(seconds) < 1 and len(seconds) < 20:
        start = perf_counter()
        result = run()
        seconds.append(perf_counter() - start)
    return min(seconds), result


def peak_rate(dtype):
    import cupy

    text = MULTIPLY_ADDS.replace("REAL", "double" if dtype == np.float64 else "float")
    kernel, out = cupy.RawKernel(text, "run"), cupy.empty(1 << 22, dtype)

    def run():
        kernel((out.size // 256,), (256,), (out, dtype(0.5), dtype(0.25)))
        cupy.cuda.runtime.deviceSynchronize()

    return 2 * 8 * 4096 * out.size / best(run)[0]


def operations(dtype):
    """The arithmetic in a unit of time of one Lorenz member's averaging."""
    system = ji.systems.lorenz(x0=peers.LORENZ.centre)
    steps = 1e6 / ji.lyapunov_spectrum(system, steps=1e6, dtype=dtype).time
    with working_precision(dtype) as dtype:
        program = Program(Model.of(system.frozen(dtype)), (Tangents(3),))
        return steps * kernel_source(program, True).operations


def ours(system, x0, time, engine):
    def run(x0):
        options = {"over": {"x0": x0}, "engine": engine, "dtype": x0.dtype, "progress": False}
        return ji.lyapunov_spectrum(system, time=time, **options).exponents

    some, first = (x0[:ON_THE_CORES], 512) if engine == "native" else (x0, 4096)
    run(x0[:first])  # Compiles.
    seconds, exponents = best(lambda: run(some))
    return seconds * len(x0) / len(some), exponents


def diffrax(x0, time):
    short = 10 if len(x0) > 10_000 else 200
    with jax.enable_x64(x0.dtype == np.float64):
        run = (
            peers.diffrax_vmap(peers.LORENZ, short, tolerance=1e-5, interval=1).lower(x0).compile()
        )
        seconds, exponents = best(lambda: np.asarray(run(x0)))
    return seconds * (time + peers.TRANSIENT) / (short + peers.TRANSIENT), exponents


def compare(system, x0, time, others, peak=None):
    """With a `peak`, the seconds in which the card could do a unit of time of one member."""
    for name in ["cuda", *others]:
        seconds, exponents = (
            diffrax(x0, time) if name == "diffrax" else ours(system, x0, time, name)
        )
        if name == "cuda":
            base = seconds
        share = f"{len(x0) * time * peak / seconds:8.2%}" if peak and name == "cuda" else " " * 8
        means = " ".join(f"{value:8.4f}" for value in np.nanmean(exponents, 0, np.float64)[:3])
        work = f"{x0.dtype} {x0.shape[1]:3} {len(x0):8} {time:6}"
        print(f"{work}  {name:8} {seconds:9.4f} {seconds / base:7.2f} {share} {means}", flush=True)


def lorenz():
    system = ji.systems.lorenz()
    for dtype, rows in ROWS.items():
        rate = peak_rate(dtype)
        print(f"\n{dtype.__name__}: the card's peak is {rate / 1e12:.1f} TFLOP/s\n{HEADING}")
        peak = operations(dtype) / rate
        for members, time, others in rows:
            compare(system, peers.LORENZ.starts(members).astype(dtype), time, others, peak)


def teams():
    print(f"\nLorenz-96\n{HEADING}")
    for size, members in [(5, 65536), (8, 32768), (16, 8192)]:
        x0 = 8 + np.random.default_rng(0).normal(size=(members, size))
        compare(ji.systems.lorenz96(size), x0, 500, ["native"])


def paths(members=1 << 17):
    def run(rho):
        options = {"over": {"rho": rho}, "dtype": np.float32, "progress": False}
        return ji.simulate(ji.systems.lorenz(), 10, 0.02, **options).x

    rho, compiled = np.linspace(20, 40, members, dtype=np.float32), jax.jit(run)
    print(f"\n{members:,} Lorenz paths of 500 samples in float32")
    for name, call in {"eager": run, "jit": lambda rho: compiled(rho).block_until_ready()}.items():
        call(rho)
        seconds, x = best(partial(call, rho))
        print(f"{name:6} {seconds:.3f} s, mean z {float(x[:, -1, 2].mean()):.4f}", flush=True)


def beside_the_cores(name, call, describe):
    """The second call with the GPU, and the second one on the host's cores alone."""
    seconds = []
    for device in (jax.devices()[0], jax.devices("cpu")[0]):
        with jax.default_device(device):
            call()
            took, found = best(call)
        seconds.append(took)
        print(f"{name}, {device.platform}: {took:.3f} s, {describe(found)}", flush=True)
    print(f"{name}: {seconds[1] / seconds[0]:.2f} times as fast with the GPU", flush=True)


def verbs(side=1000, solutions=32, particles=10_000, samples=10**6, starts=1000):
    def sweep(side):
        plane = {"rho": np.linspace(1, 200, side), "sigma": np.linspace(1, 30, side)}
        return ji.sweep(ji.systems.lorenz(), plane, progress=False)

    sweep(min(side, 128))
    seconds, found = best(lambda: sweep(side))
    shares = {
        str(n): int(c) for n, c in zip(*np.unique(found["regime"], return_counts=True), strict=True)
    }
    print(f"\nthe {side:,} × {side:,} map: {seconds:.1f} s, {shares}", flush=True)

    goal = ji.systems.lorenz(), ji.targets.Regime("chaotic"), design.BOUNDS
    beside_the_cores(
        f"design, {solutions} solutions",
        lambda: ji.design(*goal, solutions=solutions, attempts=1, progress=False),
        lambda found: f"reached {found.reached}, {1 + len(found.others)} found",
    )
    options = {"prior": hes1.BOUNDS, "observe": "M", "particles": particles, "progress": False}
    beside_the_cores(
        f"abc, {particles:,} particles",
        lambda: ji.abc(hes1.SYSTEM, hes1.MRNA, hes1.TIMES, simulations=100 * particles, **options),
        lambda found: f"{len(found.generations)} generations, tolerance {found.tolerance:.3f}",
    )
    problem = fits.kinetics()
    beside_the_cores(
        f"fit, {starts:,} starts",
        lambda: ji.fit(problem, starts=starts, progress=False),
        fits.describe,
    )
    system = ji.systems.five_oscillators()
    with jax.default_device(jax.devices("cpu")[0]):  # One orbit is a job for one core.
        states = np.asarray(five_oscillators.record(system, samples, 0))
    beside_the_cores(
        f"infer, {samples:,} samples",
        lambda: jax.block_until_ready(five_oscillators.fit(states)),
        lambda found: (
            f"rms z {np.sqrt(np.mean(five_oscillators.errors(found, system)[0] ** 2)):.2f}"
        ),
    )


def training(networks=((32, 4), (128, 1), (512, 32), (2048, 32)), length=100):
    print("\nSeconds to compile, a warm step, the recipe's multiples of both, and the gap")
    # jaxinfer never multiplies in TF32, and the gradients agree only if the recipe does not.
    with jax.default_matmul_precision("highest"):
        for size, k in networks:
            weights, loss, recipe = network_losses(size, k, length)
            beside_the_recipe(f"{size} units, k={k}, {length} steps", weights, loss, recipe=recipe)


if __name__ == "__main__":
    if jax.default_backend() != "gpu":
        sys.exit("error: JAX sees no GPU; install the extra cuda12 or cuda13")
    print(f"JAX {jax.__version__}, {jax.devices()[0].device_kind}, {peers.CORES} host cores")
    main(__doc__, {case.__name__: case for case in (lorenz, teams, paths, verbs, training)})
