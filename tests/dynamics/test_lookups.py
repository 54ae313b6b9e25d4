"""A map that reads past the end of a table gets no made-up entry."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxinfer as ji

TABLE = np.array([3.0, -1, 4, 2])


def driven(read):
    return ji.Map(lambda n, x, p: x / 2 + read(n, p["table"]), [1.0], {"table": TABLE})


@pytest.mark.parametrize(
    ("read", "last"),
    [
        (lambda n, table: table[n], 2),
        (lambda n, table: table[n - np.arange(2)].sum(), 6),
        (lambda n, table: table.astype(int)[n].astype(float), 2),
        (lambda n, table: jnp.where(table[n] > 9, 1.0, 0), 0),
        (jax.jit(lambda n, table: jnp.where((table > 0)[n], 1.0, 0)), 1),
    ],
)
def test_what_lies_past_the_end_is_not_a_number(read, last):
    found = driven(read)(np.array([3, 4]), np.zeros((2, 1)))
    np.testing.assert_array_equal(found, [[last], [np.nan]])


@pytest.mark.parametrize(
    ("read", "past"),
    [
        (lambda n, table: table[n % 4], -1),
        (lambda n, table: jnp.where(n < 4, table[n], 7), 7),
        (lambda n, table: table[n] * (n < 4).astype(float), 0),
        (lambda n, table: jnp.take(table, n, mode="clip"), 2),
        (lambda n, table: table[jnp.minimum(n, 3)], 2),
    ],
)
def test_a_map_may_say_what_lies_there(read, past):
    assert driven(read)(5, [0.0]).tolist() == [past]


def test_a_run_is_exact_within_the_table_and_has_a_status_past_it():
    system = driven(lambda n, table: table[n])
    assert ji.simulate(system, 4).x[:, 0].tolist() == [1, 3.5, 0.75, 4.375, 4.1875]
    assert ji.lyapunov_spectrum(system).status == "diverged"
