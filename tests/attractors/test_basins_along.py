"""Attractors along a parameter, against basins that are known exactly."""

import jax.numpy as jnp
import numpy as np
import pytest
from matplotlib.figure import Figure

import jaxinfer as ji

# Wells at c ± 1, with the border at c + a.
WELLS = ji.Flow(
    lambda t, x, p: (1 - (x - p["c"]) ** 2) * (x - p["c"] - p["a"]), [0.0], {"a": 0.0, "c": 0.0}
)
MIRRORED = ji.Map(lambda n, x, p: p["r"] * x * (1 - jnp.abs(x)), [0.1], {"r": 3.2})


def test_the_shares_of_a_known_border_are_within_their_intervals():
    a = np.linspace(-0.9, 0.5, 7)
    found = ji.basins(WELLS, ji.Sobol({"x0[0]": (-2, 2)}, 100), over={"a": a})
    assert found.share.dims == ("a", "attractor") and found.share.shape == (7, 2)
    assert np.all(found.basin == (found["x0[0]"] < found.a).T)
    exact = np.column_stack([2 - a, 2 + a]) / 4
    assert np.all((found.low < exact) & (exact < found.high) & (found.high - found.low < 0.2))


def test_wells_keep_their_numbers_though_each_moves_onto_the_others_place():
    c = np.array([0, 4, 2.0])
    found = ji.basins(WELLS, {"x0[0]": np.linspace(-3.1, 9, 20)}, over={"c": c})
    assert found.state[..., 0].values == pytest.approx(c[:, None] + [1, -1], abs=1e-6)


def test_an_attractor_that_ends_gives_its_number_to_no_other():
    fold = ji.Flow(lambda t, x, p: p["h"] + x - x**3, [0.0], {"h": 0.0})  # Folds at ±0.385.
    found = ji.basins(fold, {"x0[0]": np.linspace(-2, 2, 10)}, over={"h": [-1, -0.5, 0, 0.5]})
    assert (found.regime == "absent").values.T.tolist() == [[0, 0, 0, 1], [1, 1, 0, 0]]
    assert found.share.values.T.tolist() == [[1, 1, 0.5, 0], [0, 0, 0.5, 1]]
    assert found.high[3, 0] > 0 and found.state[3, 0].isnull()


def test_a_basin_that_the_starts_miss_once_keeps_its_number():
    swaying = ji.Map(lambda n, x, p: jnp.tanh(3 * (x + p["c"] ** 2 - 0.2)), [0.0], {"c": 0.0})
    found = ji.basins(swaying, {"x0[0]": [-0.5, 0.2]}, over={"c": [-0.4, 0, 0.4]})
    assert (found.regime == "absent").values.T.tolist() == [[0, 0, 0], [0, 1, 0]]


def test_mirrored_attractors_are_followed_into_chaos_and_drawn(tmp_path):
    r = [2.8, 3.2, 3.5, 3.7, 3.835, 3.9, 9]
    found = ji.basins(MIRRORED, {"x0[0]": np.linspace(-0.49, 0.97, 60)}, over={"r": r})
    regimes = ["fixed point", "periodic", "periodic", "chaotic", "periodic", "chaotic", "absent"]
    assert found.regime.values.T.tolist() == [regimes] * 2
    assert np.all(found.basin[:-1] == (found["x0[0]"] < 0)) and np.all(found.basin[-1] == -1)
    assert found.period[[1, 2, 4], 0].values.tolist() == [2, 4, 3]
    ji.io.save(found, tmp_path / "basins.npz")
    assert ji.load(tmp_path / "basins.npz").identical(found)
    assert found[["share", "low", "high", "regime"]].to_dataframe().shape == (14, 4)
    axes = ji.plot.draw(found, Figure().subplots())
    tops, _, bottoms = axes.patches[3].get_data()
    assert tops - bottoms == pytest.approx(found.share[:, 1].values)
    assert ji.plot.basins(found.sel(r=3.7), axes=Figure().subplots()).get_xlabel() == "x0[0]"


def test_long_transients_do_not_pass_for_chaos():
    """A hole in the chaos leads to rest at −1, after 72,000 or 3,600 steps on average."""

    def leaking(n, x, p):
        return jnp.where((x < 0) | (abs(x - 0.3) < p["hole"]), (x - 1) / 2, 4 * x * (1 - x))

    starts = ji.Sobol({"x0[0]": (0, 1)}, 200)
    found = ji.basins(ji.Map(leaking, [0.1], {"hole": 0.0}), starts, over={"hole": [1e-5, 2e-4]})
    resting = found.share.where(found.regime == "fixed point").sum("attractor")
    assert np.all(resting > 0.9)


def test_cycles_that_differ_only_in_the_phase_of_the_forcing_are_told_apart():
    def locked(t, x, p):
        lag = x - p["w"] * t  # It settles at 0 or at π.
        return p["w"] - jnp.sin(2 * lag) - 0.1 * jnp.sin(lag)

    starts = {"x0[0]": np.linspace(-1.4, 4.5, 12)}
    found = ji.basins(ji.Flow(locked, [0.0], {"w": 1.0}), starts, over={"w": [1, 1.3, 1.7]})
    assert np.all(found.basin == (found["x0[0]"] > np.pi / 2))


def test_a_continuum_at_one_value_spoils_no_other():
    decay = ji.Flow(lambda t, x, p: -p["low"] * x, [0.0], {"low": 1.0})
    found = ji.basins(decay, {"x0[0]": np.linspace(1, 9, 210)}, over={"low": [0, 1]})
    assert found.continuum.values.tolist() == [True, False]
    assert found.share.values.tolist() == [[0], [1]] and found.share.dims[0] == "low_"


@pytest.mark.parametrize(
    ("over", "message"),
    [
        ({"a": [0], "c": [0]}, "one parameter"),
        ([0, 1], "one parameter"),
        ({"b": [0]}, "'b'"),
        ({"a": 0.5}, "list of values"),
        ({"a": [[0, 1]]}, "one number"),
        ({"a": [np.nan]}, "finite"),
        ({"x0[0]": [0]}, "belong in the samples"),
        ({"a": np.zeros(1 << 23)}, "the limit"),
    ],
)
def test_a_bad_axis_is_named(over, message):
    with pytest.raises(ValueError, match=message):
        ji.basins(WELLS, {"x0[0]": [0, 1]}, over=over)


def test_chaos_that_has_just_ended_is_no_attractor():
    """Below rho = 24.06 Lorenz's chaos is a transient, and some ends just as its spectrum does."""
    starts = ji.Sobol({"x0": ([-15, -15, 10], [15, 15, 35])}, 200)
    found = ji.basins(ji.systems.lorenz(), starts, over={"rho": [23.5, 23.75]}, steps=1 << 15)
    resting = found.isel(attractor=(found.regime == "fixed point").any("rho"))
    assert resting.regime.values.tolist() == [["fixed point"] * 2] * 2
    assert (found.regime == "chaotic").sum("attractor").values.tolist() == [1, 1]
    assert np.all(resting.state[0, :, 0] * resting.state[1, :, 0] > 0)
