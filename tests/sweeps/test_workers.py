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


SHARES = """
import jax, numpy as np, jaxinfer as ji
from jaxinfer.integrate.threads import default_device
from jaxinfer.sweeps.task import Task

jax.config.update("jax_num_cpu_devices", 4)
calls, run = [], Task.run

def spy(task, first, points):
    if task.options["precision"] == 0.05:
        calls.append((bool(task.options["steps"]), default_device().id, len(points["r"])))
    return run(task, first, points)

Task.run = spy
ji.sweep(ji.systems.logistic(), {"r": np.linspace(3.5, 4, 9 * 1024)})
second_look, device, members = np.transpose(calls)
for chosen in (second_look == 0, second_look == 1):
    shares = np.bincount(device[chosen].astype(int), members[chosen], 4) / members[chosen].sum()
    assert np.all(abs(shares - 0.25) < 0.05), shares
"""


def test_four_devices_each_do_a_quarter_of_the_chunks_and_of_the_borders():
    environment = os.environ | {"JAX_PLATFORMS": "cpu"}
    done = subprocess.run([sys.executable, "-c", SHARES], env=environment, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()


SHARDS = """
import jax, numpy as np, jaxinfer as ji
from jaxinfer.integrate.engines import NATIVE
from jaxinfer.integrate.threads import default_device

jax.config.update("jax_num_cpu_devices", 4)
used, run = set(), NATIVE.run

def spy(job):
    used.update((default_device().id, round(float(r), 3)) for r in job.inputs.own["r"])
    return run(job)

def exponents(r):
    return ji.lyapunov_spectrum(ji.systems.logistic(), over={"r": r}, time=256).exponents[:, 0]

r, spec = np.array([1.2, 1.4, 1.6, 1.8], np.float32), jax.P("shard")
mesh = jax.make_mesh((4,), ("shard",), axis_types=(jax.sharding.AxisType.Auto,))
sharded = jax.jit(jax.shard_map(exponents, mesh=mesh, in_specs=spec, out_specs=spec))
sharded = sharded.lower(r).compile()
NATIVE.run = spy
np.testing.assert_allclose(sharded(r), np.log(2 - r), rtol=1e-3)
assert used == {(0, 1.2), (1, 1.4), (2, 1.6), (3, 1.8)}, used
"""


def test_each_shard_computes_on_its_own_device():
    environment = os.environ | {"JAX_PLATFORMS": "cpu"}
    done = subprocess.run([sys.executable, "-c", SHARDS], env=environment, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()


def test_the_engine_is_no_setting_of_a_store(tmp_path, monkeypatch):
    pytest.importorskip("zarr")
    arguments = ji.systems.logistic(), {"r": np.linspace(2.2, 2.8, 8)}
    with pytest.raises(ValueError, match="unknown engine"):
        ji.sweep(*arguments, store=tmp_path, engine="gpu")
    assert not any(tmp_path.iterdir())
    found = ji.sweep(*arguments, store=tmp_path)
    monkeypatch.setenv("CXX", "no-such-compiler")
    xarray.testing.assert_identical(ji.sweep(*arguments, store=tmp_path, engine="native"), found)
    with pytest.raises(ValueError, match="the native engine cannot run"):
        ji.sweep(*arguments, engine="native")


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
