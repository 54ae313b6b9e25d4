"""Each catalogue entry against its published equations, worked by hand at one state."""

import numpy as np
import pytest

import jaxinfer as ji

BY_HAND = {
    "lorenz": ([1, 2, 3], [10, 23, -6]),
    "rossler": ([1, 2, 3], [-5, 1.4, -13.9]),
    "hyperchaotic_rossler": ([1, 2, 3, 4], [-5, 5.5, 6, -1.3]),
    "van_der_pol": ([2, 3], [3, -11]),
    "duffing": ([2, 3], [3, -6.4]),
    "henon": ([1, 2], [1.6, 0.3]),
    "logistic": ([0.25], [0.75]),
    "circuit": ([1, 2, np.log(1 + 5e9)], [2, -0.2 - np.log(1 + 5e9), 12 / 0.13]),
    "hes1": ([1, 2, 2.4], [0.47, -0.255, 0.148]),
    "qi": ([1, 2, 3, 4], [56, 69, -169, 60]),
}


@pytest.mark.parametrize("name", BY_HAND)
def test_the_field(name):
    state, value = BY_HAND[name]
    assert getattr(ji.systems, name)()(0, state) == pytest.approx(value)


def test_lorenz96():
    assert ji.systems.lorenz96(4)(0, [1, 2, 3, 4]) == pytest.approx([3, 5, 11, 1])
    with pytest.raises(ValueError, match="at least 4"):
        ji.systems.lorenz96(3)
