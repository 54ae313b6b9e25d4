"""Time the GPU's engines beside vmapped diffrax, and one design and one inference.

    python -m benchmarks.gpu [--members 7 1024 1048576]

Each member is a full Lorenz spectrum of 1,000 time units, and each time is that of a whole call,
from NumPy arrays to NumPy arrays. diffrax has the settings that are tuned in `benchmarks.spectra`.
Its cost is proportional to the horizon, so a large ensemble runs for a short one, and the time is
scaled up (marked *). The share of the peak counts only the averaging's own arithmetic, against
the rate that this card reaches in a loop of multiply-adds.
"""

import argparse
from time import perf_counter

import jax
import numpy as np

import jaxinfer as ji
from benchmarks import design, five_oscillators, peers
from jaxinfer.dynamics.precision import working_precision
from jaxinfer.integrate.codegen.source import kernel_source
from jaxinfer.integrate.model import Model
from jaxinfer.integrate.observers.tangents import Tangents
from jaxinfer.integrate.program import Program

TIME = 1000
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
    """The least time of the runs that fit in 2 s, and the result."""
    seconds = []
    while sum(seconds) < 2 and len(seconds) < 20:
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
    """The arithmetic in one member's averaging."""
    system = ji.systems.lorenz(x0=peers.LORENZ.centre)
    steps = 1e6 * TIME / ji.lyapunov_spectrum(system, steps=1e6, dtype=dtype).time
    with working_precision(dtype) as dtype:
        program = Program(Model.of(system.frozen(dtype)), (Tangents(3),))
        return steps * kernel_source(program).operations


def ours(engine, x0):
    def run(time):
        options = {"over": {"x0": x0}, "engine": engine, "dtype": x0.dtype, "progress": False}
        spectrum = ji.lyapunov_spectrum(ji.systems.lorenz(), time=time, **options)
        assert spectrum.engine == engine
        return spectrum.exponents

    run(TIME if len(x0) < 10_000 else 50)  # Compiles.
    return *best(lambda: run(TIME)), " "


def diffrax(x0):
    time = TIME if len(x0) < 10_000 else 10
    with jax.enable_x64(x0.dtype == np.float64):
        run = peers.diffrax_vmap(peers.LORENZ, time, tolerance=1e-5, interval=1).lower(x0).compile()
        seconds, exponents = best(lambda: np.asarray(run(x0)))
    scale = (TIME + peers.TRANSIENT) / (time + peers.TRANSIENT)
    return seconds * scale, exponents, " *"[time < TIME]


def spectra(dtype, sizes):
    peak, work = peak_rate(dtype), operations(dtype)
    print(f"\n{dtype.__name__}: peak {peak / 1e12:.1f} TFLOP/s, {work:.3g} operations a member")
    print(" members  engine      seconds    × cuda  of peak  mean exponents")
    for members in sizes:
        x0, base = peers.LORENZ.starts(members).astype(dtype), None
        for name in ["cuda", "portable", "diffrax"]:
            seconds, exponents, mark = diffrax(x0) if name == "diffrax" else ours(name, x0)
            base = base or seconds
            means = " ".join(f"{value:8.4f}" for value in exponents.mean(0, np.float64))
            print(
                f"{members:8}  {name:9} {seconds:9.4f}{mark} {seconds / base:8.1f}"
                f" {members * work / seconds / peak:8.2%} {means}",
                flush=True,
            )


def verbs():
    def tune():
        return ji.design(ji.systems.lorenz(), ji.targets.Exponents(design.TARGET), design.BOUNDS)

    tune()
    seconds, found = best(tune)
    print(f"\ndesign: {seconds:.3f} s, reached {found.reached}, engine {found.spectrum.engine}")
    system = ji.systems.five_oscillators()
    with jax.default_device(jax.devices("cpu")[0]):  # One orbit is a job for one core.
        states = five_oscillators.record(system, 10**6, 0)
    five_oscillators.fit(states)
    seconds, posterior = best(lambda: five_oscillators.fit(states))
    z = five_oscillators.errors(posterior, system)[0]
    print(f"inference, a million samples: {seconds:.3f} s, rms z {np.sqrt(np.mean(z**2)):.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--members", type=int, nargs="+", default=[7, 1024, 1 << 20])
    sizes = parser.parse_args().members
    if jax.default_backend() != "gpu":
        parser.exit(1, "error: JAX sees no GPU; install the extra cuda12 or cuda13\n")
    print(f"JAX {jax.__version__}, {jax.devices()[0].device_kind}, {peers.CORES} host cores")
    for dtype in (np.float64, np.float32):
        spectra(dtype, sizes)
    verbs()


if __name__ == "__main__":
    main()
