"""The suite leaves x64 off, as most users do, and makes implicit promotions raise."""

import gc
import os
import tempfile
from importlib.metadata import version

import pytest

pytest_plugins = ["tests.costs"]

# Set through the environment, so that they hold in every thread.
os.environ["JAX_NUMPY_RANK_PROMOTION"] = "raise"
os.environ["JAX_NUMPY_DTYPE_PROMOTION"] = "strict"
# Test workers share one GPU, if there is one.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
# They also share their kernels, in a folder that lasts for this run.
if "JAXINFER_TEST_CACHE" not in os.environ:
    _cache = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
    os.environ["JAXINFER_TEST_CACHE"] = _cache.name
os.environ["XDG_CACHE_HOME"] = os.environ["JAXINFER_TEST_CACHE"]

# With these flags XLA compiles in less than half the time, and its programs run about as fast.
# A flag that XLA does not know ends the process, so other releases keep their defaults, as does a
# run with `XLA_FLAGS=` in its environment. `.ci/run` has one of each.
QUICK_COMPILING = [
    "--xla_cpu_use_fusion_emitters=false",
    "--xla_cpu_parallel_codegen_split_count=1",
    "--xla_backend_optimization_level=1",
]
if version("jaxlib").startswith("0.10."):
    os.environ.setdefault("XLA_FLAGS", " ".join(QUICK_COMPILING))
# There is a worker for each core, and a thread of BLAS that waits for work would spin on another's.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# Tracing makes millions of objects that stay, and by default Python looks for garbage every 700.
gc.set_threshold(50_000)


@pytest.fixture
def compilations():
    """A list that grows whenever something is compiled."""
    from tests import compiling

    with compiling.compilations() as found:
        yield found
