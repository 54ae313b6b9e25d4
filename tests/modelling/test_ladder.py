"""`infer` without a basis, on recordings whose model is known."""

import functools
import json
import os

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import jaxinfer as ji
from jaxinfer.cli import main
from jaxinfer.io.readers.table import recording
from jaxinfer.modelling import LADDER, evidence, ladder
from jaxinfer.modelling.trials import Trials

N = np.arange(600)


def normal(seed, *shape):
    return np.random.default_rng(seed).normal(size=shape or N.size)


def relaxing(force, rate=0.6):
    return lfilter([0, 1], [1, -rate], force)


def climbed(data, rungs=LADDER, **options):
    read = evidence.read(data, None, None, None, options.get("inputs"))
    return ladder._climb(Trials(read), rungs)[-1]


def ricker(seed):
    """The next count depends on the one three steps before the last, through a hump."""
    x, noise = np.ones(N.size), normal(seed)
    for n in N[4:]:
        x[n] = 6 * x[n - 4] * np.exp(-(x[n - 4] ** 2)) + 0.1 * noise[n]
    return x


def clustered(seed):
    return relaxing(normal(seed) * np.where(N % 100 < 30, 4, 1))


@pytest.mark.parametrize(
    ("make", "holds"),
    [
        (lambda s: np.exp(relaxing(normal(s))), lambda r: r.power == 0),
        (lambda s: lfilter([1], [1, -1.2, 0.7], normal(s)), lambda r: 1 in r.lags),
        (
            lambda s: relaxing(normal(s) + np.sin(N * 2 * np.pi / 31)),
            lambda r: "period 31" in str(r),
        ),
        (ricker, lambda r: r.parts["shape"].reach == 3),
        (clustered, lambda r: r.swing),
        (
            lambda s: [relaxing(normal(s + k, 40), 0.3) + 2 * normal(k + 99, 1) for k in range(30)],
            lambda r: r.levels,
        ),
    ],
    ids=["logarithm", "memory", "season", "delayed hump", "noise", "centres of tracks"],
)
def test_each_rung_is_taken_where_it_is_true(make, holds):
    assert all(holds(climbed(make(seed)).recipe) for seed in range(2))


def test_a_plain_autoregression_gets_nothing_else():
    found = [climbed(relaxing(normal(seed, 300))) for seed in range(8)]
    assert sum(not (t.recipe.parts or t.recipe.noise or t.jumps) for t in found) >= 6
    assert np.median([t.terms for t in found]) == 2


def test_jumps_have_their_share_and_size():
    noise = normal(0, 4000) * np.where(np.random.default_rng(1).random(4000) < 0.03, 10, 1)
    assert climbed(relaxing(noise), []).jumps == (0.03, 10)


def test_units_change_no_choice():
    x = ricker(0)
    one, other = climbed(x), climbed(pd.Series(1e6 * x, index=1e3 + N * 1.0))
    assert str(one.recipe) == str(other.recipe)


def test_a_rung_of_ones_own():
    def beat(best, trials):
        yield best.with_part("beat", "a beat", lambda states: ji.bases.season(400.0))

    x = relaxing(normal(0) + 2 * np.sin(N * 2 * np.pi / 400))
    assert "beat" in climbed(x, [beat]).recipe.parts


def test_the_true_flow_is_preferred():
    data = ji.simulate(ji.Flow(lambda t, x, p: x - x**3, [1.0], noise=[[0.7]]), 600, 0.05)
    model = ji.infer(data, ladder=LADDER[:2])
    assert model.status == "ok" and "sparse polynomial flow" in model.reason
    assert np.all(np.abs(model.coefficients[:, 0] - [0, 1, 0, -1]) <= 3 * model.stderr[:, 0])


# log N moves by 0.6 of itself, a season and an input, with noise of 0.2.
DRIVE = normal(7)
FORCE = 0.5 * np.sin(2 * np.pi * N / 12) + 0.4 * DRIVE
LOGS = relaxing(FORCE + 0.2 * normal(8))
TABLE = pd.DataFrame({"N": 50 * np.exp(LOGS), "u": DRIVE})
FUTURE = {"u": (N, DRIVE)}


@functools.cache
def population():
    return ji.infer(TABLE[:500], inputs=["u"], discrete=True)


def check_forecast(found, last):
    """Against the exact law of the sixth sample after the `last`."""
    mean = 0.6**6 * LOGS[last] + 0.6 ** np.arange(6)[::-1] @ FORCE[last : last + 6]
    logs = np.log(found.measured[:, 6, 0] / 50)
    assert found.names == ("N",) and found.status == "ok" and found.t[0] == pytest.approx(last)
    np.testing.assert_allclose(found.paths[:, 0, 0], TABLE.N[last])
    assert logs.mean() == pytest.approx(mean, abs=0.1)
    assert logs.std() == pytest.approx(0.2 / np.sqrt(1 - 0.6**2), rel=0.12)


@pytest.mark.parametrize(
    "after",
    [
        None,
        TABLE[:555],
        TABLE.N.to_numpy()[:555],
        TABLE.N.set_axis(N * 1.0)[500:555],
        TABLE.N.to_numpy()[450:555],
    ],
    ids=["own end", "table", "from the start", "what follows", "overlap"],
)
def test_forecasts_keep_the_clock_and_the_units(after):
    found = ji.forecast(population(), 6, after=after, inputs=FUTURE)
    check_forecast(found, 499 if after is None else 554)


@pytest.mark.parametrize("discrete", [False, True])
def test_a_model_that_reads_the_clock_never_guesses_the_time(discrete):
    force = 0.1 * np.sin(2 * np.pi * N / 50)
    x = relaxing(force + 0.02 * normal(0), 0.9)
    term = ji.bases.signal(N, force) if discrete else ji.bases.season(50)
    model = ji.infer(x[:500], ji.bases.polynomial(1) + term, 1, discrete=discrete)
    dated = pd.Series(x, pd.to_datetime(N, unit="s"))
    read = recording(x[525:555, None], {"x1": ""}, np.arange(30.0))
    for after in (x[525:555], x[500:555], dated[525:555], read):
        with pytest.raises(ValueError, match="reads the clock"):
            ji.forecast(model, 10, after=after)
    for block in (dated[525:], read, np.append(np.nan, x[501:])):
        with pytest.raises(ValueError, match="reads the clock"):
            model.update(block)
    for after in (pd.Series(x, N * 1.0)[525:555], dated[:555], dated[490:555], x[492:555]):
        found = ji.forecast(model, 10, after=after, paths=64)
        assert found.t[0] == pytest.approx(554)
        assert found.mean[-1, 0] == pytest.approx(x[564], abs=0.12)


@pytest.mark.parametrize("chosen", [False, True])
def test_dates_keep_their_place_on_the_clock(chosen, tmp_path):
    x = relaxing(np.sin(2 * np.pi * N / 12) + 0.2 * normal(0))
    dates = np.datetime64("2021-03-04") + N * np.timedelta64(1, "s")
    dated, timed = pd.Series(x, dates), pd.Series(x, N * 1.0)
    basis = None if chosen else ji.bases.polynomial(1) + ji.bases.season(12)
    infer = functools.partial(ji.infer, basis=basis, discrete=True)
    model, exact = infer(dated[:305]), infer(timed[:305])
    with pytest.raises(TypeError, match="times of u must hold real numbers"):
        ji.infer(dated, inputs={"u": (dates, x)})
    pairs = [(model.update(dated[n:]), exact.update(timed[n:])) for n in (305, 330)]
    pairs += [(model.update(x[330:], times=dates[330:]), pairs[1][1])]
    pairs += [tuple(infer([a[:305], a[330:]]) for a in (dated, timed))]
    files = []
    for part in dated[:305], dated[330:]:
        part.rename("x1").to_csv(tmp_path / "part.csv", index_label="date")
        files.append(ji.io.read(tmp_path / "part.csv"))
    pairs += [(infer(files), pairs[-1][1]), (model.update(files[1]["x1"]), pairs[1][1])]
    if not chosen:
        pairs += [(infer(iter([dated[:305], dated[305:]])), infer(timed))]
        pairs += [(infer(dated[330:], prior=model), infer(timed[330:], prior=exact))]
    for found, right in pairs:
        np.testing.assert_allclose(found.coefficients, right.coefficients, atol=1e-9)
        assert found.diffusion[0, 0] == pytest.approx(0.04, rel=0.2)
    ahead = ji.forecast(model, 1, after=dated[330:555])
    assert ahead.t[0] == 554 and ahead.mean[1, 0] == pytest.approx(x[555], abs=0.6)
    assert ji.forecast(model, 1, after=files[1]).t[0] == 599
    assert ji.transitions(files).t[-1] == 598.5
    scores = [ji.compare([model], a[330:]).log_likelihood for a in (dated, timed)]
    assert scores[0] == pytest.approx(scores[1])


def test_other_models_go_on_from_data_without_times():
    x = relaxing(normal(0))
    model = ji.infer(x[:500], ji.bases.polynomial(1), discrete=True)
    for after, last in [(x[500:555], 554), (x[100:555], 554), (x[:300], 299)]:
        found = ji.forecast(model, 1, after=after)
        assert found.t[0] == last and found.mean[1, 0] == pytest.approx(0.6 * x[last], abs=0.2)


def test_a_map_on_an_even_clock_takes_whole_steps_only():
    for dt in (1.01, 30.5):
        with pytest.raises(ValueError, match="no multiple"):
            ji.forecast(population(), 61, dt)
    assert ji.forecast(population(), 5.95, inputs=FUTURE).t[-1] == 504


def test_new_origins_compile_nothing(compilations):
    ji.forecast(population(), 6, after=TABLE[:520], inputs=FUTURE)
    compilations.clear()
    ji.forecast(population(), 6, after=TABLE[:541], inputs=FUTURE)
    assert not compilations


def test_a_chosen_model_is_an_ordinary_posterior(tmp_path):
    model = population()
    assert model.status == "ok" and "Next came" in repr(model) and model.names[-1] == "log(N)"
    model.save(tmp_path / "model.npz")
    loaded = ji.load(tmp_path / "model.npz")
    assert repr(loaded) == repr(model)
    check_forecast(ji.forecast(loaded, 6, inputs=FUTURE), 499)
    assert model.update(TABLE.N.to_numpy()[500:]).samples == model.samples + 100
    assert model.diagnostics().checks["correlation"].passed


def test_models_on_different_scales_are_compared_fairly():
    x = np.exp(relaxing(normal(3)))
    logs = ji.infer(x[:400], inputs={"u": DRIVE[:400]}, discrete=True, ladder=LADDER[:3:2])
    assert "u" not in logs.terms and ji.forecast(logs, 1, inputs=FUTURE).status == "ok"
    ranking = ji.compare([logs], x[400:])
    noise = np.log(x[401:]) - 0.6 * np.log(x[400:-1])
    exact = np.sum(-(noise**2) / 2 - np.log(2 * np.pi) / 2 - np.log(x[401:]))
    assert ranking.log_likelihood[0] == pytest.approx(exact, abs=5)


def test_a_chosen_season_is_compared_on_its_own_clock():
    later = TABLE.N.to_numpy()[500:]
    with pytest.raises(ValueError, match="reads the clock"):
        ji.compare([population()], later)
    assert ji.compare([population()], later, times=N[500:]).samples > 90


def test_calendar_months_with_some_missing():
    months = pd.date_range("1980", periods=240, freq="MS")
    x = pd.Series(relaxing(np.cos(np.pi * N / 6) + 0.3 * normal(0))[:240], months).drop(
        months[[50, 51, 237]]
    )
    model = ji.infer(x, discrete=True)
    found = ji.forecast(model, 365 * 86400.0)
    assert "season" in model.reason and found.t.size == 13
    np.testing.assert_array_equal(ji.forecast(model, 360 * 86400.0, 30 * 86400.0).t, found.t)
    exact = relaxing(np.cos(np.pi * N / 6))[251]
    assert found.mean[-1, 0] == pytest.approx(exact, abs=0.2)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (normal(0, 6), {}, "too few samples"),
        (np.ones(50), {}, "collinear"),
        (np.full(50, np.nan), {}, "too few samples"),
        (normal(0), {"order": 2}, "order= needs a basis"),
        (normal(0), {"inputs": {"u": np.ones(3)}}, "the input u has the shape"),
        (TABLE, {"inputs": ["v"]}, "some of the columns"),
        (TABLE, {"inputs": ["u"], "basis": ji.bases.polynomial(1)}, "ji.bases.signal"),
    ],
)
def test_refusals(data, options, message):
    with pytest.raises(ValueError, match=message):
        ji.infer(data, **options)


def test_the_command(tmp_path, capsys):
    TABLE[:500].to_csv(tmp_path / "a.csv", index=False)
    assert main(["infer", str(tmp_path / "a.csv"), "--inputs", "U", "--discrete", "--json"]) == 0
    np.testing.assert_allclose(
        json.loads(capsys.readouterr().out)["coefficients"], population().coefficients
    )


@pytest.mark.skipif("JAXINFER_DATA" not in os.environ, reason="needs the real series")
@pytest.mark.parametrize(
    ("name", "most"), [("lynx_hare", 1.3), ("sunspots", 1), ("chemostat", 1.3)]
)
def test_real_series_beside_an_autoregression(name, most):
    from benchmarks.forecasts import real_series, scored

    row = scored(real_series()[name], peers=False)[0]
    assert max(row["step"], row["horizon"]) < most and row["status"] == "ok"
