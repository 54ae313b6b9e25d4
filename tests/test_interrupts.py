"""Ctrl-C ends a call that would run for hours, leaves no thread at work, and no crash at exit.

How soon it does so is measured in `benchmarks/interrupts.py`.
"""

import subprocess
import sys

import pytest

SCRIPT = """
import os, signal, sys, threading, numpy as np, jaxinfer as ji
from jaxinfer.integrate import threads
from jaxinfer.integrate.engines import native, portable

def launches(first):
    "The signal comes once some launch has been at work for a while."
    for number, quota in enumerate(threads.launches(first)):
        if number == 8 and sent.acquire(blocking=False):
            os.kill(os.getpid(), signal.SIGINT)
        yield quota

signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits "ignore".
native.launches = portable.launches = launches
henon, over = ji.systems.henon(), {"a": np.linspace(1.39, 1.4, 600)}
for call in [
    lambda: ji.lyapunov_spectrum(henon, time=1e15, over=over),
    lambda: ji.lyapunov_spectrum(ji.systems.lorenz96(40), time=1e9, k=2),
    lambda: ji.simulate(henon, 1e13, 1e7),
    lambda: ji.sweep(henon, over, time=1e15),
    lambda: ji.average(henon, time=1e15),
]:
    sent = threading.Lock()
    try:
        call()
    except KeyboardInterrupt:
        print("stopped")
"""


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
def test_endless_calls_stop_and_the_process_ends_cleanly():
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT], capture_output=True, text=True, timeout=600
    )
    assert (done.returncode, done.stdout.split(), done.stderr) == (0, ["stopped"] * 5, "")
