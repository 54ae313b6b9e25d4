"""Which members get a second look."""

import numpy as np

from jaxinfer.lyapunov import Regime
from jaxinfer.sweeps.borders import look_again
from jaxinfer.sweeps.samples import as_samples


def test_a_heteroclinic_member_is_neither_chaotic_nor_regular():
    names = ["periodic", "heteroclinic", "chaotic", "undecided", "hyperchaotic", "fixed point"]
    columns = {"regime": np.array([Regime.code(name) for name in names])}
    samples = as_samples({"r": np.arange(6.0)})
    redone = []
    look_again(samples, columns, np.ones(6, bool), redone.extend)
    assert redone == [4]
