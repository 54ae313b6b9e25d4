"""Several devices, and a Dask cluster on this machine."""

import os
import signal
import subprocess
import sys

import numpy as np
import pytest
import xarray

import jaxinfer as ji
from jaxinfer.sweeps.store import Store

DEVICES = """
import jax, numpy as np, xarray, jaxinfer as ji
from jaxinfer.integrate.engines import portable

jax.config.update("jax_num_cpu_devices", 3)
used, compiled = set(), portable._compiled

def spy(*key):
    def advance(*arguments):
        launch = compiled(*key)(*arguments)
        used.update(device.id for device in launch.table.devices())
        return launch
    return advance

portable._compiled = spy
arguments = ji.systems.logistic(), {"r": np.linspace(3.7, 4, 4096)}
with jax.default_device(jax.devices()[1]):
    one = ji.sweep(*arguments, time=500)
assert used == {1}, used
xarray.testing.assert_identical(ji.sweep(*arguments, time=500), one)
assert used == {0, 1, 2}, used
"""


def test_every_device_is_used_unless_one_is_chosen():
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "CXX": "no-such-compiler"}
    done = subprocess.run([sys.executable, "-c", DEVICES], env=environment, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()


@pytest.mark.filterwarnings("ignore::ResourceWarning")  # The killed worker's sockets.
def test_a_cluster_that_loses_a_worker_gives_the_same_result(tmp_path, monkeypatch):
    distributed = pytest.importorskip("distributed")
    system = ji.Map(lambda n, x, p: p["r"] * x * (1 - x), [0.3], {"r": 4.0})  # As in a notebook.
    samples, written, original = {"r": np.linspace(3, 4, 8192)}, [], Store.write

    def write(self, first, columns):
        written.append(first)
        if len(written) == 1:  # Both workers have chunks in hand.
            os.kill(min(workers.values()), signal.SIGKILL)
        original(self, first, columns)

    monkeypatch.setattr(Store, "write", write)
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        distributed.Client(cluster) as client,
    ):
        workers = client.run(os.getpid)
        found = ji.sweep(system, samples, store=tmp_path, client=client)
        assert min(workers.values()) not in client.run(os.getpid).values()
    assert sorted(written[:8]) == list(range(0, 8192, 1024))
    assert (
        len(set(written[8:])) == len(written[8:]) <= 4
    )  # Those with a border of chaos, once more.
    xarray.testing.assert_identical(found, ji.sweep(system, samples))
