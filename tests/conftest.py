"""The suite leaves x64 off, as most users do, and makes implicit promotions raise."""

import os
import tempfile

import pytest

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


@pytest.fixture
def compilations():
    """A list that grows whenever something is compiled."""
    from tests import compiling

    with compiling.compilations() as found:
        yield found
