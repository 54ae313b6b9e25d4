"""Which members get a second look."""

import numpy as np

from jaxinfer.lyapunov import Regime
from jaxinfer.sweeps.borders import Border
from jaxinfer.sweeps.samples import as_samples


def test_a_heteroclinic_member_is_neither_chaotic_nor_regular():
    names = ["periodic", "heteroclinic", "chaotic", "undecided", "hyperchaotic", "fixed point"]
    regimes = np.array([Regime.code(name) for name in names])
    border = Border(as_samples({"r": np.arange(6.0)}), regimes, np.ones(6, bool))
    assert border.next().tolist() == [4] and not border.next().size
    regimes[3] = Regime.code("periodic")
    assert border.next().tolist() == [2]
