"""Spectra, averages and their gradients on several devices, in a process that has two."""

import os
import subprocess
import sys

import pytest

SHARDED = """
import sys
import jax, jax.numpy as jnp, numpy as np, jaxinfer as ji
from jax.sharding import AxisType, NamedSharding

jax.config.update("jax_num_cpu_devices", 2)
verb, engine, *ways = sys.argv[1:]
# At 2.5 the map rests at 1 - 1 / r. At 3.2 its exponent is ln|4 + 2r - r²| / 2, and the mean of its
# two states is (1 + r) / 2r.
r, spec = np.array([2.5, 3.2], np.float32), jax.P("shard")
known = {
    "spectrum": ([np.log(0.5), np.log(0.16) / 2], [2, -13.75]),
    "average": ([0.6, 4.2 / 6.4], [1 / 2.5**2, -0.5 / 3.2**2]),
}[verb]

def measure(system, **options):
    if verb == "average":
        return ji.average(system, 0, engine=engine, **options).value
    return ji.lyapunov_spectrum(system, engine=engine, **options).exponents[..., 0]

def over(r):
    values, pull = jax.vjp(lambda r: measure(ji.systems.logistic(), over={"r": r}), r)
    return values, *pull(jnp.ones_like(values))

mapped = jax.vmap(jax.value_and_grad(lambda r: measure(ji.systems.logistic(r=r))))

for way in ways:
    kind = AxisType.Explicit if way.startswith("explicit") else AxisType.Auto
    mesh = jax.make_mesh((2,), ("shard",), axis_types=(kind,))
    function = mapped if way.endswith("vmap") else over
    if way.startswith("shard_map"):
        function = jax.shard_map(function, mesh=mesh, in_specs=spec, out_specs=spec)
    with jax.set_mesh(mesh):
        values = jax.device_put(r, NamedSharding(mesh, spec))
        if not way.endswith("eager"):
            lowered = jax.jit(function).lower(values)
            assert ("callback" in lowered.as_text()) == (engine != "portable")
            function = lowered.compile()
        np.testing.assert_allclose(function(values), known, rtol=2e-3, err_msg=way)
"""


@pytest.mark.parametrize(
    "case",
    [
        "spectrum portable shard_map",
        "average native shard_map auto explicit explicit_vmap explicit_eager",
    ],
)
def test_values_and_gradients_under_sharding(case):
    command, environment = [sys.executable, "-c", SHARDED], os.environ | {"JAX_PLATFORMS": "cpu"}
    done = subprocess.run([*command, *case.split()], env=environment, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
