import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from jaxinfer.numerics import intervals


@pytest.mark.parametrize(("freedom", "within"), [(4, 0.07), (10, 0.01), (30, 0.01), (1000, 0.01)])
def test_students_widening(freedom, within):
    exact = stats.t.ppf(0.975, freedom) / 1.96
    assert intervals.exact_student_widening(freedom) == pytest.approx(exact)
    assert jax.jit(intervals.student_widening)(freedom * 1.0) == pytest.approx(exact, rel=within)


def test_shares_agree_with_scipy_also_when_traced():
    counts = np.array([0, 3, 20])
    wilson = [stats.binomtest(k, 20).proportion_ci(method="wilson") for k in counts]
    beta = stats.beta(counts + 1, 21 - counts).std()
    for wrap, given in [(lambda f: f, counts), (jax.jit, jnp.asarray(counts, float))]:
        found = wrap(intervals.share_intervals)(given, 20)
        assert_allclose(np.transpose([found["low"], found["high"]]), wilson, atol=1e-6)
        assert_allclose(wrap(intervals.share_stderr)(given, 20), beta, rtol=1e-6)
