"""How soon Ctrl-C ends each verb, and whether the process then exits cleanly.

    python -m benchmarks.interrupts [NAME ...]

Each call runs in a process of its own, and is started and interrupted several times. The first
signals find it compiling, and the last one computing.
"""

import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from time import perf_counter

import diffrax
import jax
import numpy as np

import jaxinfer as ji

DELAYS = 0.5, 1, 2, 3, 4, 8
LORENZ, RING = ji.systems.lorenz(), ji.systems.lorenz96(40)
MANY = {"rho": np.linspace(25, 30, 2000)}
UNREACHABLE = ji.targets.Exponents([50.0])
NOISY = ji.systems.lorenz(noise=np.eye(3))


def endlessly(call):
    while True:
        call()


def record():
    return ji.simulate(NOISY, 2000, 0.005)


def under_jit(rho):
    return ji.lyapunov_spectrum(ji.systems.lorenz(rho=rho), time=1e9).exponents


CALLS = {
    "spectrum, native": lambda: ji.lyapunov_spectrum(LORENZ, time=1e7, over=MANY),
    "spectrum, portable": lambda: ji.lyapunov_spectrum(RING, time=1e6),
    "spectrum, diffrax": lambda: ji.lyapunov_spectrum(LORENZ, time=1e8, solver=diffrax.Kvaerno5()),
    "simulate, stiff": lambda: ji.simulate(ji.systems.van_der_pol(mu=1e6), 1e13, 1e7),
    "simulate, portable": lambda: ji.simulate(RING, 1e8, 1e3),
    "simulate, noisy": lambda: ji.simulate(NOISY, 1e9, 1e3),
    "average": lambda: ji.average(LORENZ, time=1e12),
    "jacobian": lambda: endlessly(lambda: ji.jacobian(ji.systems.hes1(h=12, k1=0.01))),
    "sweep": lambda: ji.sweep(LORENZ, MANY, time=1e7),
    "orbit_diagram": lambda: ji.orbit_diagram(LORENZ, {"rho": MANY["rho"][:200]}, points=10**5),
    "basins": lambda: ji.basins(LORENZ, {"x0[0]": np.linspace(1, 9, 10**5)}),
    "local_exponents": lambda: ji.local_exponents(LORENZ, 1e5),
    "under jit": lambda: np.asarray(jax.jit(under_jit)(28.0)),
    "infer": lambda: endlessly(lambda: ji.infer(record(), ji.bases.polynomial(5))),
    "fit": lambda: endlessly(lambda: ji.fit(NOISY, record().x[:, :1], 0.005, observe="x")),
    "design": lambda: ji.design(LORENZ, UNREACHABLE, {"rho": (1, 99)}, attempts=10**4),
    "abc": lambda: ji.abc(LORENZ, [1.0], [1e4], prior={"rho": (25, 30)}, observe="x", noise=1e-9),
}


def interrupted(call, delay):
    """The seconds from the signal to the end of the call."""

    def send():
        sent.append(perf_counter())
        os.kill(os.getpid(), signal.SIGINT)

    sent, timer = [], threading.Timer(delay, send)
    timer.start()
    # Some verbs return what they have so far, and JAX wraps what is raised within `jit`.
    with suppress(KeyboardInterrupt, jax.errors.JaxRuntimeError):
        call()
    timer.cancel()
    return perf_counter() - sent[0]


def main():
    if len(sys.argv) == 3 and sys.argv[1] == "--child":
        # A background job inherits "ignore", and would never stop.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        print(*(f"{interrupted(CALLS[sys.argv[2]], delay):5.2f}" for delay in DELAYS))
        return
    print(f"Seconds to stop, for signals after {DELAYS} s; and the exit status")
    for name in sys.argv[1:] or CALLS:
        command = [sys.executable, "-m", "benchmarks.interrupts", "--child", name]
        done = subprocess.run(command, capture_output=True, text=True)
        print(f"{name:20} {done.stdout.strip()}  {done.returncode}", flush=True)


if __name__ == "__main__":
    main()
