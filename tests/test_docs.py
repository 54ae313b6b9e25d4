"""The manual: its links lead somewhere, its examples print what it shows, and its notebooks find
what their text says.

They are in one file so that one process runs them, and shares their compilations.
"""

import contextlib
import io
import os
import re
import shlex
from types import SimpleNamespace

import jax
import jupytext
import numpy as np
import pytest
import typer
from matplotlib import pyplot

import jaxinfer as ji
from benchmarks.manual import EXAMPLE, PAGES, ROOT, is_run, printed_by
from jaxinfer.cli import app
from tests.outputs import differences

NOTEBOOKS = sorted(ROOT.glob("notebooks/*.py"))
pages = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)

# Lines with numbers that have no error and yet depend on the machine, and by which factor.
LENGTH_OF_A_RUN = {"^time ": 10}
VARYING = {
    "README.md": {"^True": 3, r"^[\d.]+(% chaotic)?$": 1.15},  # Any periodic window will do.
    "abc.md": {"particles": 4},
    "design.md": {"^(sigma|rho|beta) =": 2},  # A whole curve of parameters meets the target.
    "extending.md": {"^r =": 1.01},  # The target's tolerance.
    "gradients.md": {r"^[\d.]+$": 1.15},
    "prediction.md": {"^Density|^mean|^highest": 1.1, "runs": 2},
    # It picks the best of several steps, and these numbers follow from that choice.
    "reconstruct.md": {"^regime|^model": 5, "^noise": 8},
    "sweeps.md": {"^(chaotic|fixed point|periodic)": 1.05},
}


def text(name):
    return (ROOT / name).read_text(encoding="utf-8")


def examples(page):
    return list(EXAMPLE.finditer(text(page)))


def promotion_for(code):
    """optax mixes its integer counts with real numbers, which the strict mode refuses."""
    return jax.numpy_dtype_promotion("standard" if "optimiser.update" in code else "strict")


@pytest.fixture
def names(tmp_path):
    """A namespace for a page's code, in an empty folder. Its figures are drawn at the end."""
    pyplot.switch_backend("agg")
    try:
        with contextlib.chdir(tmp_path):
            yield {"__name__": "__main__"}
        for number in pyplot.get_fignums():
            pyplot.figure(number).savefig(io.BytesIO(), dpi=20)
    finally:
        pyplot.close("all")


@pages
def test_links(page):
    targets = re.findall(r"\]\((?!https?:)([^)#\s]+\.\w+)[^)]*\)", text(page))
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pages
def test_examples(page, names):
    factors = LENGTH_OF_A_RUN | VARYING.get(page.name, {})
    for example in filter(is_run, examples(page)):
        with promotion_for(example["code"]):
            printed = printed_by(example, page, names)
        if example["output"] is not None:
            wrong = differences(example["output"], printed, factors)
            assert not wrong, (
                f"{page.name} shows\n{example['output']}but its example prints\n{printed}"
                f"If that is right, run: python -m benchmarks.manual {page.stem}"
            )


@pages
def test_no_example_or_output_is_passed_over(page):
    found = examples(page)
    assert text(page).count("```python") == sum(one["language"] == "python" for one in found)
    assert text(page).count("```text") == sum(one["output"] is not None for one in found)


SHOWN = """x' = (1.02 ± 0.11) x - (0.01 ± 0.02) x^3
slopes [ 0.5 -1.0] ± [0.01 2e-2]
period 9.42478, from 4,996 steps
time   100
status ok
"""


@pytest.mark.parametrize(
    ("old", "new", "accepted"),
    [
        ("1.02 ± 0.11", "0.871 ± 0.093", True),
        ("- (0.01", "+ (0.02", True),
        (" x^3", "\n    x^3", True),
        ("[ 0.5 -1.0]", "[0.52 -1.03]", True),
        ("9.42478", "9.42479", True),
        ("time   100", "time 350.5", True),
        ("1.02 ± 0.11", "2.02 ± 0.11", False),
        ("1.02 ± 0.11", "1.02 ± 0.011", False),
        ("1.02 ± 0.11", "1.02 ± 1.1", False),
        ("1.02 ± 0.11", "1.02", False),
        ("= (1.02", "= -(1.02", False),
        ("x^3", "x^2", False),
        ("-1.0]", "-1.3]", False),
        ("9.42478", "9.44", False),
        ("9.42478", "nan", False),
        ("4,996", "4,900", False),
        ("time   100", "time   1100", False),
        ("ok", "unsettled", False),
        ("status ok\n", "", False),
    ],
)
def test_which_changes_of_an_output_are_noticed(old, new, accepted):
    assert old in SHOWN
    assert (differences(SHOWN, SHOWN.replace(old, new), LENGTH_OF_A_RUN) == []) == accepted


class Claims:
    """What the text of each notebook says that it finds, given the names that it leaves."""

    def bifurcations(left):
        assert (left.fold.kind, left.hopf.criticality) == ("fold of cycles", "subcritical")
        assert (left.both["regime"].sel(I=91) == ["fixed point", "periodic"]).all()

    def blood_pressure(left):
        assert left.result.coupling.strength == pytest.approx(0.3, rel=0.1)
        assert left.result.coupling.strength > 5 * left.control.coupling.strength

    def designing_attractors(left):
        assert left.found.reached and left.cycle.reached and not left.missed.reached
        # The exponents of Lorenz's system add up to -(sigma + 1 + beta).
        sigma, beta = left.found.params["sigma"], left.found.params["beta"]
        assert sigma + 1 + beta == pytest.approx(14.57 - 0.906, rel=0.01)

    def five_oscillators(left):
        assert 0.5 < left.z.std() < 1.5
        assert left.value[-1] - left.error[-1] > 0.25  # Without compensation, the truth is missed.

    def gradients(left):
        curve = np.polyfit(left.rho, left.spectra.exponents[:, 0], 1)
        assert left.slope == pytest.approx(curve[0], rel=0.15)
        assert left.value == pytest.approx(0.9056, abs=0.01)  # Sprott (2003)
        sums = [left.slopes[name].sum() for name in ("sigma", "rho", "beta")]
        assert sums == pytest.approx([-1, 0, -1], abs=0.01)
        assert left.found.reached
        assert left.found.spectrum.period == pytest.approx(5, rel=0.02)

    def hes1(left):
        assert len(left.designs.solutions) == 5
        assert min(one.params["h"] for one in left.designs.solutions) > 8

    def ice_and_fish(left):
        for table in (left.control_table, getattr(left, "ice_table", left.control_table)):
            assert (table["mean"] - table["model's mean"]).abs().lt(2 * table["its error"]).all()
        assert all(model.status == "ok" for model in left.chosen.values())
        for recorded, simulated in left.mean_dwells.values():
            np.testing.assert_allclose(simulated, recorded, rtol=1 / 3)

    def long_memory(left):
        assert abs(left.exponents["steered"]).mean() < abs(left.exponents["as drawn"]).mean() / 5
        assert (left.errors["steered"] < left.errors["as drawn"]).all()
        assert np.median(left.wrong["steered"]) < 0.01 < np.median(left.wrong["as drawn"])

    def neural_ode(left):
        truth = np.array([0.9056, 0, -14.5723])  # Sprott (2003)
        alone, penalised = (abs(found - truth[None]) for found in left.exponents.values())
        assert np.median([alone, penalised], axis=1)[:, :2].max() < 0.05
        assert penalised[:, 2].mean() < alone[:, 2].mean() / 2
        without, with_it = left.distances.values()
        assert np.median(abs(without - with_it)) < without.std() and np.median(with_it) < 0.1

    def quick_start(left):
        assert np.count_nonzero(left.model.coefficients) == 4 and left.slower.reached

    def regime_maps(left):
        assert 0.25 < left.finer["computed"].mean() < 0.6  # A quarter is the coarser grid.
        for found in (left.found, left.finer, left.scattered):
            # An orbit can rest only below the Hopf bifurcation, whose place is known exactly.
            rho, sigma, beta = found["rho"], found["sigma"], 8 / 3
            stable = rho * (sigma - beta - 1) < sigma * (sigma + beta + 3)
            rests, computed = found["regime"] == "fixed point", found.get("computed", True)
            assert not (rests & ~stable).any()
            assert rests.sum() > 0.6 * (stable & computed).sum()  # Chaos coexists near the border.
        for found in (left.found, left.scattered):
            assert (found["regime"] == "chaotic").mean() > 0.5

    def repressilator(left):
        assert left.fit.log_likelihood() == pytest.approx(63.20, abs=0.1)  # As published.
        regimes = left.spectrum.spectra.regime
        assert np.mean(regimes == "periodic") > 0.5 and np.any(regimes == "fixed point")
        assert left.resting.reached and left.resting.distance < 1

    def sbml_clock(left):
        assert left.slower.reached and (left.regimes.regime[-1] == "fixed point").any()


HEAVY = dict.fromkeys(
    ["gradients", "ice_and_fish", "neural_ode", "repressilator"], pytest.mark.heavy
)


@pytest.mark.parametrize(
    "path", [pytest.param(path, id=path.stem, marks=HEAVY.get(path.stem, ())) for path in NOTEBOOKS]
)
def test_notebook(path, names):
    claim = getattr(Claims, path.stem)
    if path.stem == "repressilator" and "JAXINFER_DATA" not in os.environ:
        pytest.skip("needs JAXINFER_DATA")
    with promotion_for(text(path)):
        for cell in jupytext.read(path).cells:
            if cell.cell_type == "code":
                exec(compile(cell.source, path.stem, "exec"), names)
    claim(SimpleNamespace(**names))


@pages
def test_commands_have_the_options_that_are_shown(page):
    commands = typer.main.get_command(app).commands
    shell = "".join(one["code"] for one in examples(page) if one["language"] == "sh")
    for line in re.findall(r"^jaxinfer (.*)", shell, re.M):
        name, *arguments = shlex.split(line, comments=True)
        commands[name].make_context(name, arguments)


def test_nothing_is_left_out_of_the_lists():
    programs = [p for p in ROOT.glob("benchmarks/*.py") if "python -m benchmarks." in text(p)]
    stems = [page.stem for page in PAGES]
    lists = {
        "README.md": [f"docs/{page.name}" for page in PAGES[1:]],
        "docs/index.md": [f"`{path.name}`" for path in NOTEBOOKS],
        "docs/benchmarks.md": [f"`{path.stem}" for path in programs]
        + [f"`{path.name}`" for path in ROOT.glob("docs/images/*") if path.stem not in stems],
        "docs/api.md": [f"jaxinfer.{name}" for name in ji.__all__],
    }
    assert [(page, n) for page, names in lists.items() for n in names if n not in text(page)] == []
