"""Regime maps against exact boundaries, and what is derived from them."""

import json

import jax.numpy as jnp
import numpy as np
import pytest
import xarray
from matplotlib.figure import Figure
from scipy import ndimage, optimize

import jaxinfer as ji
from jaxinfer import plot
from jaxinfer.cli import main
from jaxinfer.sweeps.task import Task
from tests.lyapunov.cases import hopf

WINDOW = 1 + 8**0.5


def hes1_oscillates(k1, h, p0=2.4, nu=0.025, decay=0.03):
    level = nu * k1 / (decay**2 * (decay + k1))
    p2 = optimize.brentq(lambda p: p * (1 + (p / p0) ** h) - level, 0, level)
    u, r = (p2 / p0) ** h, 1 + k1 / decay
    return h * u / (1 + u) > 2 * (1 + r) ** 2 / r


def test_hes1_oscillates_where_it_must():
    axes = {"k1": np.geomspace(0.002, 0.3, 40), "h": np.linspace(5, 20, 40)}
    found = ji.sweep(ji.systems.hes1(), axes)
    exact = np.vectorize(hes1_oscillates)(axes["k1"][:, None], axes["h"])
    right = (found.regime == np.where(exact, "periodic", "fixed point")).values
    boundary = ndimage.maximum_filter(exact, 3) != ndimage.minimum_filter(exact, 3)
    assert 0.2 < exact.mean() < 0.7
    assert right[~boundary].all()
    assert right.mean() > 0.98


def test_the_logistic_maps_doublings_and_window():
    r = np.linspace(2.8, 3.84, 1001)
    found = ji.sweep(ji.systems.logistic(), {"r": r})
    cell = r[1] - r[0]
    for period, low, high in [(2, 3, 1 + 6**0.5), (4, 1 + 6**0.5, 3.54409), (3, WINDOW, 3.84)]:
        members = r[found.period == period]
        assert (members.min(), members.max()) == pytest.approx((low, high), abs=1.5 * cell)
        assert np.all(found.period[(r > low + cell) & (r < high - cell)] == period)
    assert np.all(found.regime[r < 3 - cell] == "fixed point")
    edges = ji.sweeps.boundaries(found).r.values
    assert np.abs(edges[edges < 3.5, None] - [3, 1 + 6**0.5]).min(1).max() < 1.5 * cell
    assert np.abs(edges[:, None] - [3, 1 + 6**0.5, WINDOW]).min(0).max() < cell


def test_exponents_of_an_sde():
    def sigma(t, x, p):
        return p["s"] * x[:, None]

    system = ji.Flow(lambda t, x, p: p["a"] * x, [0.0], {"a": 0.0, "s": 1.0}, noise=sigma)
    found = ji.sweep(system, ji.Sobol({"a": (-1, 1), "s": (0.5, 2)}, 128), steps=3e4)
    z = ((found.exponents - (found.a - found.s**2 / 2)) / found.stderr).values
    assert np.mean(np.abs(z) < 2) > 0.88
    assert 0.6 < z.std() < 1.25


@pytest.fixture(scope="module")
def circles():
    """Cycles for mu > 0, of radius √mu, and fixed points for the other quarter of the box."""
    statistics = {"radius": lambda orbit: jnp.linalg.norm(orbit.x, axis=1).mean()}
    samples = ji.LatinHypercube({"mu": (-0.5, 1.5), "omega": (1, 10)}, 300, log="omega")
    return ji.sweep(hopf(1.0, 1.0), samples, statistics=statistics)


def test_statistics_are_of_the_attractor(circles):
    clear = circles.isel(member=np.abs(circles.mu) > 0.02)
    assert clear.radius.values == pytest.approx(np.sqrt(clear.mu.clip(0)).values, abs=1e-4)
    assert json.loads(circles.attrs["samples"])["bounds"]["omega"] == [1, 10]


def test_shares_and_boundaries_of_scattered_points(circles):
    share = ji.sweeps.shares(circles).sel(regime="periodic")
    assert share.low < 0.75 < share.high
    assert share.high - share.low == pytest.approx(2 * 1.96 * (0.75 * 0.25 / 300) ** 0.5, rel=0.05)
    edges = ji.sweeps.boundaries(circles)
    across = (edges.regime == "fixed point").any("side")
    assert across.sum() > 10
    assert np.abs(edges.mu[across]).max() < 0.15


def test_near_finds_similar_spectra(circles):
    distance = np.abs(2 * circles.mu - 2)
    near = ji.sweeps.near(circles, [0, -2], within=0.2)
    assert near[distance < 0.19].all()
    assert not near[distance > 0.21].any()


def test_refining_gives_the_finer_map_for_less_work():
    def axes(n):
        return {"a": np.linspace(0.05, 0.85, n), "b": np.linspace(0, 0.3, n)}

    system = ji.systems.henon()
    fine = ji.sweeps.refine(system, ji.sweeps.refine(system, ji.sweep(system, axes(17))))
    xarray.testing.assert_allclose(fine.a, xarray.DataArray(axes(65)["a"], {"a": axes(65)["a"]}))
    beyond = fine.a - 0.75 * (1 - fine.b) ** 2  # The fixed point doubles where this is zero.
    right = (fine.guess == "periodic") == (beyond > 0)
    assert right.values[np.abs(beyond) > 0.002].all()
    assert fine.computed.mean() < 0.25
    assert np.all((fine.status == "not computed") != fine.computed)
    assert np.all(fine.regime == fine.guess.where(fine.computed, "undecided"))
    assert fine.period.where(~fine.computed).isnull().all()
    assert np.all(fine.exponents.notnull().all("exponent") == fine.computed)


@pytest.mark.parametrize("system", [ji.systems.henon(), hopf(1.0, 1.0)], ids=["map", "flow"])
def test_chunks_change_nothing(system, monkeypatch):
    samples = ji.Sobol(dict.fromkeys(system.params, (0.1, 1.4)), 50)
    whole = ji.sweep(system, samples)
    monkeypatch.setattr(Task, "chunk_size", lambda *_: 7)
    xarray.testing.assert_identical(ji.sweep(system, samples), whole)


@pytest.mark.parametrize("driven", [False, True])
def test_chunks_change_no_members_noise(driven, monkeypatch):
    def rule(n, x, p):
        return p["a"] * jnp.tanh(x) + p.get("u", 0)

    inputs = {"u": np.cos(np.arange(400.0))} if driven else None
    system = ji.Map(rule, [0.1], {"a": 0.5}, noise=[[0.3]], inputs=inputs)
    options = {"time": 300} if driven else {"statistics": {"spread": lambda orbit: orbit.x.std()}}
    samples = ji.Points({"a": np.full(20, 0.5)})
    whole = ji.sweep(system, samples, **options)
    monkeypatch.setattr(Task, "chunk_size", lambda *_: 7)
    xarray.testing.assert_identical(ji.sweep(system, samples, **options), whole)
    assert len(np.unique(whole.exponents if driven else whole.spread)) == 20


def test_a_parameter_may_share_a_results_name():
    system = ji.Map(lambda n, x, p: x / p["period"], [1.0], {"period": 2.0})
    found = ji.sweep(system, {"period": [2, 4]})
    assert found.exponents[:, 0].values == pytest.approx(-np.log(found.period_.values))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"statistics": {"period": len}}, "already has an entry"),
        ({"statistics": {"all": lambda orbit: orbit.x}}, "must be one number"),
        ({"client": "tcp://scheduler"}, "dask.distributed.Client"),
        ({"time": -1}, "time must be positive"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ji.sweep(ji.systems.henon(), {"a": [1.0]}, **options)


def test_the_map_is_drawn_with_each_regime_in_its_place():
    found = ji.sweep(ji.systems.henon(), {"a": [0.1, 1.4, 3.0], "b": [0.29, 0.3]})
    axes = plot.regimes(found, axes=Figure().subplots())
    legend, mesh = axes.get_legend(), axes.collections[0]
    assert [text.get_text() for text in legend.texts] == ["fixed point", "chaotic", "diverged"]
    colours = [patch.get_facecolor() for patch in legend.get_patches()]
    assert mesh.to_rgba(mesh.get_array())[1] == pytest.approx(np.array(colours))
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("a", "b")


def test_the_command(tmp_path, capsys):
    arguments = ["sweep", "logistic", "--over", "r=2.5:3.5:3", "--plot", str(tmp_path / "a.png")]
    assert main([*arguments, "--json"]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert (printed["r"], printed["period"][::2]) == ([2.5, 3, 3.5], [None, 4])
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")
    assert main(["sweep", "logistic", "--over", "r=3.6:4", "--sobol", "16"]) == 0
    assert "chaotic" in capsys.readouterr().out
    assert main(["sweep", "logistic", "--over", "r=2.5:3.5"]) == 1
    assert "LOW:HIGH:COUNT" in capsys.readouterr().err


def test_a_second_look_that_is_too_short_to_tell_overturns_no_chaos(monkeypatch):
    axes, precisions, run = {"r": [3.5, 3.9]}, [], Task.run

    def blind(task, first, points):
        found = run(task, first, points)
        precisions.append(task.options["precision"])
        return found | {"regime": 0 * found["regime"]} if task.options["steps"] else found

    monkeypatch.setattr(Task, "run", blind)
    found = ji.sweep(ji.systems.logistic(), axes)
    assert found.regime.values.tolist() == ["periodic", "chaotic"]
    assert precisions == pytest.approx([0.05, 0.05, 0.05 / 3])


def test_chaos_that_borders_on_regular_motion_is_looked_at_longer(tmp_path):
    # Just past r = 4 every orbit escapes, here to a resting place, after about 1 / √(r − 4) steps.
    def step(n, x, p):
        return jnp.where(x < 0, (x - 1) / 2, p["r"] * x * (1 - x))

    system = ji.Map(step, [0.3], {"r": 4.0})
    axes = {"r": [3.97, 3.98, 3.99, 4.0, *(4 + np.geomspace(1e-7, 1e-3, 30))]}
    found = ji.sweep(system, axes)
    first = ji.lyapunov_spectrum(system, over=axes, precision=0.05, first=0)
    assert np.sum(first.regime[4:] == "chaotic") >= 2
    assert found.regime.values.tolist() == ["chaotic"] * 4 + ["fixed point"] * 30
    assert (found.exponents[:4] == first.exponents[:4]).all()  # Chaos that lasts keeps its result.
    xarray.testing.assert_identical(ji.sweep(system, axes, store=tmp_path / "a"), found)
    xarray.testing.assert_identical(ji.sweeps.load(tmp_path / "a"), found)
