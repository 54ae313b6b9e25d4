"""`bifurcations` against points that are known exactly, or from SciPy.

Most tests leave out the sweep, whose kernels take seconds to compile for each new system.
"""

import json

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp
from scipy.optimize import brentq

import jaxinfer as ji
from benchmarks import hes1
from benchmarks.bifurcation_models import MODELS, PLANES, Model
from jaxinfer.cli import main
from jaxinfer.continuation import starts, tables
from jaxinfer.orbits import multipliers
from jaxinfer.plot.canvas import windowless_figure


def diagram(equations, x0, ranges, discrete=False, params=None, **options):
    params = dict.fromkeys(ranges, 1.0) | (params or {})
    system = Model(equations, x0, params, ranges, discrete).system
    return ji.bifurcations(system, ranges, **{"sweep": 0} | options)


def places(found, kind):
    return [next(iter(point.params.values())) for point in found.of(kind)]


def assert_exactly(found, expected, tolerance=1e-6):
    """These points and no others, each within its own error."""
    assert found.status == "ok" and [p.kind for p in found.points] == [k for k, _ in expected]
    for point, (_, exact) in zip(found.points, expected, strict=True):
        ((name, value),) = point.params.items()
        assert abs(value - exact) <= point.error[name] < tolerance


def ends(found, kind="cycle"):
    return [sorted(branch.ends) for branch in found.branches if branch.kind == kind]


def test_lorenz_with_default_settings():
    found = ji.bifurcations(ji.systems.lorenz(), {"rho": (0, 30)}, free=["sigma", "beta"])
    assert_exactly(found, [("branch", 1), ("hopf", 470 / 19), ("hopf", 470 / 19)])
    hopf, s, b = found.points[-1], 10, 8 / 3
    assert hopf.criticality == "subcritical"
    assert hopf.period == pytest.approx(2 * np.pi / (b * (s + 470 / 19)) ** 0.5)
    # At the Hopf point, rho = s (s + b + 3) / (s − b − 1).
    exact = [(2 * s + b + 3 - 470 / 19) / (s - b - 1), (s + 470 / 19) / (s - b - 1)]
    assert_allclose([*hopf.slopes.values()], exact, 1e-5)
    assert_allclose([*found.points[0].slopes.values()], 0, atol=1e-6)
    assert ends(found) == [["homoclinic", "hopf"]] * 2 and len(found.branches) == 4
    for cycle in (branch for branch in found.branches if branch.kind == "cycle"):
        assert cycle.params["rho"].min() == pytest.approx(13.9265, abs=2e-4)
        assert not cycle.stable.any()
    assert len(found.chaos["rho"]) > 3 and found.chaos["rho"].min() > 23


def test_the_logistic_map_with_default_settings():
    found = ji.bifurcations(ji.systems.logistic(), {"r": (2.5, 4)})
    assert_allclose(places(found, "period doubling")[:3], [3, 1 + 6**0.5, 3.5440903596], 0, 1e-8)
    # The window of period 3 is isolated, so only the sweep can have led to it.
    (fold,) = (point for point in found.of("fold of cycles") if point.period == 3)
    assert fold.params["r"] == pytest.approx(1 + 8**0.5, abs=1e-9)
    assert found.chaos["r"].min() > 3.5699 and found.status == "ok"
    two = next(branch for branch in found.branches if branch.period[0] == 2)
    r = two.params["r"]
    assert_allclose(two.high[:, 0], (r + 1 + np.sqrt(abs((r - 3) * (r + 1)))) / (2 * r), 1e-5)
    assert (two.stable == (r < 1 + 6**0.5 + 1e-8)).all()


def test_hodgkin_and_huxley():
    model = MODELS["Hodgkin-Huxley"]
    found = ji.bifurcations(model.system, model.ranges, sweep=0)
    assert_allclose(places(found, "hopf"), [9.7793, 154.526], 1e-5)
    assert [p.criticality for p in found.of("hopf")] == ["subcritical", "supercritical"]
    assert_allclose(places(found, "fold of cycles"), [6.265, 7.846, 7.922], atol=1e-3)
    (cycles,) = (branch for branch in found.branches if branch.kind == "cycle")
    i, swing = cycles.params["i"], cycles.high[:, 0] - cycles.low[:, 0]
    between = (i > 6.5) & (i < 9.7)
    assert (cycles.stable[between] == (swing[between] > 100)).all()
    assert (~cycles.stable[between]).sum() > 10 and cycles.ends == ("hopf", "hopf")


def test_rosslers_doublings_have_a_multiplier_of_minus_one_in_scipy():
    found = ji.bifurcations(ji.systems.rossler(), {"c": (0.3, 4.15)}, sweep=0)
    # With a = b the Hopf point and the fold coincide.
    assert_allclose(places(found, "hopf") + places(found, "fold"), [0.4, 0.4], atol=1e-7)
    assert len(doublings := found.of("period doubling")) == 3
    for point in doublings:

        def both(t, u, c=point.params["c"]):
            x, y, z = u[:3]
            jacobian = np.array([[0, -1, -1], [1, 0.2, 0], [z, 0, x - c]])
            rates = [-y - z, x + 0.2 * y, 0.2 + z * (x - c)]
            return np.append(rates, jacobian @ u[3:].reshape(3, 3))

        start = np.append(point.state, np.eye(3))
        end = solve_ivp(both, (0, point.period), start, "DOP853", rtol=1e-11, atol=1e-11).y[:, -1]
        assert_allclose(end[:3], point.state, atol=1e-6)
        assert np.linalg.eigvals(end[3:].reshape(3, 3)).real.min() == pytest.approx(-1, abs=1e-5)


def test_an_isola_and_an_imperfect_pitchfork():
    isola = diagram({"x": "1 - x**2 - 25*(p - 0.3)**2"}, [0.2], {"p": (-2, 2)})
    assert_exactly(isola, [("fold", 0.1), ("fold", 0.5)])
    assert ends(isola, "equilibrium") == [["closed", "closed"]]
    for h in (1e-3, 1e-7):
        found = diagram({"x": "h + p*x - x**3"}, [0.5], {"p": (-1, 1)}, params={"h": h})
        assert_exactly(found, [("fold", 3 * (h / 2) ** (2 / 3))])
    perfect = diagram({"x": "h + p*x - x**3"}, [0.5], {"p": (-1, 1)}, params={"h": 0}, free="h")
    assert_exactly(perfect, [("branch", 0)])
    assert np.isnan(perfect.points[0].slopes["h"])


def test_two_points_close_together_are_not_stepped_over():
    growth = "(1e-6 - (p - 0.37)**2 - x*x - y*y)"
    found = diagram({"x": f"{growth}*x - y", "y": f"{growth}*y + x"}, [0.1, 0], {"p": (-1, 1)})
    assert_exactly(found, [("hopf", 0.369), ("hopf", 0.371)])


@pytest.mark.parametrize(
    ("x0", "size", "half"), [([1.5, 0], 1, 0.7), ([0.1, 0], 1, 0.1), ([0, 0], 7, 0.3)]
)
def test_the_sweep_finds_an_isola_of_cycles(x0, size, half):
    """The origin is stable all along, and attracts every start inside the inner cycle."""
    growth = "(0.5 - ((x*x + y*y)/size**2 - 2)**2 - 0.5*((p - 0.3)/half)**2)"
    equations, params = {"x": f"{growth}*x - y", "y": f"{growth}*y + x"}, {"size": size}
    found = diagram(equations, x0, {"p": (-2, 2)}, params=params | {"half": half}, sweep=None)
    assert_exactly(found, [("fold of cycles", 0.3 - half), ("fold of cycles", 0.3 + half)])
    assert ends(found) == [["closed", "closed"]] and len(found.sweep.regime) == 48


def test_a_small_rule_needs_no_xla_and_does_without_a_kernel(monkeypatch, compilations):
    def check(power, **options):
        found = diagram({"x": f"p - cosh(x)**{power}"}, [0.5], {"p": (0, 2)}, **options)
        assert_exactly(found, [("fold", 1)])

    check(2)
    assert compilations == ["C++"]
    check(2, engine="portable")
    assert "C++" not in compilations[1:] and len(compilations) > 1
    monkeypatch.setattr(tables, "_TEXT", tables._TEXT.replace("__builtin_sinh", "__builtin_sin"))
    with pytest.warns(RuntimeWarning, match="other numbers than NumPy"):
        check(3)


def test_a_torus_point_and_a_branch_point_of_cycles():
    circle = {"x": "(p - x*x - y*y)*x - y", "y": "(p - x*x - y*y)*y + x"}
    spiral = {"u": "(x*x + y*y - 0.5)*u - 0.3*v", "v": "(x*x + y*y - 0.5)*v + 0.3*u"}
    equations = circle | spiral | {"w": "(x*x + y*y - 0.25)*w - w**3"}
    found = diagram(equations, [0.1] * 5, {"p": (-0.3, 1)})
    assert_exactly(found, [("hopf", 0), ("branch", 0.25), *[("torus", 0.5)] * 3])


def test_a_forced_flow_whose_frequency_varies():
    # In a frame that turns with the forcing, r² (0.01 + (w − r²)²) = 0.04.
    equations = {
        "x": "-0.1*x - (x*x + y*y)*y + 0.2*cos(w*t)",
        "y": "-0.1*y + (x*x + y*y)*x + 0.2*sin(w*t)",
    }
    found = diagram(equations, [0, 0], {"w": (0.2, 5)})

    def frequency(s):
        return s + np.sqrt(0.04 / s - 0.01)

    def slope(s):
        return 1 - 0.02 / s**2 / np.sqrt(0.04 / s - 0.01)

    folds = [frequency(brentq(slope, *span, xtol=1e-14)) for span in [(0.01, 1), (1, 4 - 1e-12)]]
    assert_exactly(found, [("fold of cycles", w) for w in folds], 1e-5)
    assert_allclose([p.period for p in found.points], 2 * np.pi / np.array(folds))


def test_a_map_with_a_torus_point():
    found = diagram({"x": "r*x*(1 - y)", "y": "x"}, [0.3, 0.2], {"r": (0.5, 2.1)}, True)
    assert_exactly(found, [("branch", 1), ("torus", 2)])


def test_a_conserved_total_and_amounts_that_stay_positive():
    equations = {"s": "-b*s*i + 0.1*r", "i": "b*s*i - 0.5*i", "r": "0.5*i - 0.1*r"}
    found = diagram(equations, [990, 10, 0], {"b": (0, 0.002)})
    assert_exactly(found, [("branch", 5e-4)], 1e-10)
    for branch in found.branches:
        assert_allclose(branch.state.sum(1), 1000)
        assert branch.low.min() > -1e-3
    assert "negative" in repr(found)
    anywhere = diagram(equations, [990, 10, 0], {"b": (0, 0.002)}, bounds=(None, None))
    assert min(branch.low.min() for branch in anywhere.branches) < -100


def test_a_cycles_multipliers_leave_out_its_motion_and_its_totals():
    growth = "(p + 2*(x*x + y*y) - (x*x + y*y)**2)"
    equations = {"x": f"{growth}*x - y", "y": f"{growth}*y + x", "a": "b - a", "b": "a - b"}
    (fold,) = diagram(equations, [0.1, 0, 1, 2], {"p": (-2, 0.5)}).of("fold of cycles")
    assert_allclose(fold.eigenvalues, [1, np.exp(-2 * 2 * np.pi)], 1e-5)


def test_nanomolar_units_and_a_range_of_decades():
    found = diagram({"x": "1e-9*(0.02 + k*x**2/(1e-18 + x**2)) - x"}, [1e-10], {"k": (0.01, 100)})
    x = np.roots([1, 0, -1, 0.04])  # Where dk/dx = 0, in nM.
    x = x[x > 0]
    assert_exactly(found, [("fold", k) for k in sorted((x - 0.02) * (1 + x**2) / x**2)])


@pytest.mark.parametrize(
    ("equations", "span", "expected"),
    [
        # A canard is vertical to rounding, and has no fold.
        ({"x": "(y - x**3/3 + x)/0.03", "y": "p - x"}, (0.8, 1.2), [("hopf", 1)]),
        # At a neutral saddle two real eigenvalues sum to zero.
        ({"x": "p*x + x*y", "y": "-y"}, (0.5, 2), []),
        # Without friction, eigenvalues lie on the imaginary axis all along.
        ({"x": "y", "y": "p*x - x**3"}, (-1, 1), [("branch", 0)]),
    ],
)
def test_no_false_points(equations, span, expected):
    assert_exactly(diagram(equations, [0.5, 0], {"p": span}), expected)


def test_a_cycle_ends_at_a_fold_on_it():
    equations = {
        "x": "(2 - x*x - y*y + p)*x - (1.5 - p - y)*y",
        "y": "(2 - x*x - y*y + p)*y + (1.5 - p - y)*x",
    }
    found = diagram(equations, [1, 0], {"p": (-3, 1)})
    (cycle,) = (branch for branch in found.branches if branch.kind == "cycle")
    fold = 2 - 3.75**0.5  # Where 1.5 − p is the radius.
    assert cycle.ends == ("hopf", "snic") and cycle.stable.all()
    assert cycle.params["p"][-1] == pytest.approx(fold, abs=1e-4)
    assert_allclose(places(found, "fold"), [fold])


def test_a_cycle_that_keeps_its_size_ends_on_a_fold():
    equations = {"x": "(1 - x*x - y*y)*x - (m - y)*y", "y": "(1 - x*x - y*y)*y + (m - y)*x"}
    found = diagram(equations, [1, 0], {"m": (0.5, 2)}, sweep=4)
    assert_exactly(found, [("fold", 1)])
    assert ends(found) == [["range", "snic"]] and "snic" in repr(found)


@pytest.mark.parametrize("power", [1, 3])
def test_a_pole_is_no_branch(power):
    system = ji.Flow(lambda t, x, p: p["a"] + 1 / x**power, [1.0], {"a": 1.0})
    found = ji.bifurcations(system, {"a": (0.5, 2)}, sweep=0, bounds=(None, None))
    (branch,) = found.branches
    assert_allclose(branch.state[:, 0] ** power, -1 / branch.params["a"], 1e-6)
    assert found.status == "ok"
    assert_allclose(ji.equilibria(system, (-3, 3)).states, [[-1]])


def test_prey_that_fall_through_many_decades():
    found = ji.bifurcations(MODELS["predator and prey"].system, {"k": (0.3, 40)}, sweep=0)
    assert_exactly(found, [("branch", 2 / 3), ("hopf", 7 / 3)])
    (cycles,) = (branch for branch in found.branches if branch.kind == "cycle")

    def rates(t, logs):
        x, y = np.exp(logs)
        return [1 - x / cycles.params["k"][-1] - y / (1 + x), x / (1 + x) - 0.4]

    start, times = np.log(cycles.state[-1]), np.linspace(0, cycles.period[-1], 2000)
    logs = solve_ivp(rates, times[[0, -1]], start, "DOP853", times, rtol=1e-10, atol=1e-10).y
    assert_allclose(logs[:, -1], start, atol=1e-2)
    assert_allclose(np.log(cycles.low[-1]), logs.min(1), 1e-3)
    assert cycles.ends == ("hopf", "range") and cycles.low[-1, 0] < 1e-20


def test_a_planar_cycle_never_doubles_on_its_way_to_a_saddle():
    model = PLANES["Morris-Lecar"]
    found = ji.bifurcations(model.system.replace(i=-42.65), {"s": (-5, 25)}, sweep=0)
    assert [point.kind for point in found.points] == ["fold", "hopf"]
    assert ends(found) == [["homoclinic", "hopf"]]


def test_a_lattice_whose_jacobians_do_not_fit_at_once(monkeypatch):
    monkeypatch.setattr(starts, "_AT_ONCE", 50 * 24**2)
    chain = ji.Flow(
        lambda t, x, p: jnp.diff(jnp.pad(x, 1), 2) + p["r"] * x - x**3, np.full(24, 0.1), {"r": 0}
    )
    found = ji.bifurcations(chain, {"r": (0, 0.03)}, sweep=0)
    assert_exactly(found, [("branch", 2 - 2 * np.cos(np.pi / 25))])


def test_a_symmetric_ring_has_all_its_branches():
    ring = ji.Flow(
        lambda t, x, p: jnp.tanh(p["g"] * (1.3 * x - 0.3 * x.sum())) - x, [0.1, 0.2, -0.1], {"g": 1}
    )
    found = ji.bifurcations(ring, {"g": (0.2, 2)}, sweep=0)
    assert_exactly(found, [("branch", 1 / 1.3)])
    last = sum((branch.params["g"][[0, -1]] > 1.999).sum() for branch in found.branches)
    assert last == len(ji.equilibria(ring.replace(g=2), (-1, 1))) == 13


def test_a_kink_is_reported_and_is_no_point():
    tent = ji.Map(lambda n, x, p: p["a"] + 0.5 * x - 2 * jnp.maximum(x, 0), [0.1], {"a": 0})
    found = ji.bifurcations(tent, {"a": (-1, 1.1)}, sweep=0)
    assert not found.points and found.status == "incomplete"


def test_multipliers_near_one_beside_huge_ones():
    rng, rates = np.random.default_rng(0), np.array([3.0, 0.001, -0.002, -4.0])
    frames = rng.normal(size=(40, 4, 4)) + 3 * np.eye(4)
    links = np.roll(frames, -1, 0) * np.exp(rates) @ np.linalg.inv(frames)
    assert_allclose(
        np.sort(np.log(abs(multipliers.of_chain(links))))[::-1][:3], 40 * rates[:3], 1e-7
    )


def test_the_hopf_curve_of_hes1_is_the_exact_one():
    found = ji.bifurcations(ji.systems.hes1(), {"h": (6, 20), "k1": (0.005, 0.2)}, sweep=0)
    (curve,) = found.branches
    assert (curve.kind, curve.ends, found.status) == ("hopf", ("range", "range"), "ok")
    for h, k1 in zip(*curve.params.values(), strict=True):
        assert [hes1.oscillates(2.4, 0.025, k1, h + by) for by in (-1e-6, 1e-6)] == [False, True]


def test_curves_of_doublings_over_a_regime_map():
    found = ji.bifurcations(ji.systems.henon(), {"a": (0.1, 1.4), "b": (-0.4, 0.4)}, sweep=12)
    first, second = found.branches
    (a, b), (a2, b2) = first.params.values(), second.params.values()
    assert_allclose(a, 0.75 * (1 - b) ** 2, atol=1e-8)
    assert_allclose(a2, (1 - b2) ** 2 + (1 + b2) ** 2 / 4, atol=1e-8)
    axes = found.plot(windowless_figure(5, 4).subplots())
    assert axes.collections and len(axes.lines) == 2 and found.chaos["a"].min() > 0.9
    assert len(found.to_pandas()) == len(found.points)


def test_the_picture_and_the_command(capsys, tmp_path):
    found = ji.bifurcations(ji.systems.logistic(), {"r": (2.5, 3.3)}, sweep=0, bounds=(0.1, 1))
    stable, unstable, *_ = found.plot(windowless_figure(5, 4).subplots()).lines
    assert (stable.get_xdata().max(), unstable.get_linestyle()) == (pytest.approx(3), "--")
    line = f"bifurcations logistic --over r=2.5:3.3 --json --out {tmp_path / 'a.csv'}"
    assert main(line.split()) == 0
    (point,) = json.loads(capsys.readouterr().out)["points"]
    assert (point["kind"], point["params"]) == ("period doubling", {"r": pytest.approx(3)})
    assert "period doubling" in (tmp_path / "a.csv").read_text()
    assert main(["bifurcations", "logistic", "--over", "r=2.5"]) == 1


def test_new_values_and_another_parameter_compile_nothing(compilations):
    ji.bifurcations(ji.systems.lorenz(), {"rho": (0, 5)}, sweep=0)
    compilations.clear()
    found = ji.bifurcations(ji.systems.lorenz(rho=20), {"beta": (0.5, 4)}, sweep=0)
    assert not compilations and places(found, "hopf") == pytest.approx([5 / 3] * 2)


def test_what_is_refused():
    lorenz, ramp = ji.systems.lorenz(), ji.Flow(lambda t, x, p: p["a"] * t - x, [0], {"a": 1})
    reset = ji.Event(lambda t, x, p: x[0] - 1, lambda t, x, p: 0 * x)
    for system, ranges, message in [
        (lorenz, {"rh": (0, 1)}, "Did you mean 'rho'"),
        (lorenz, {"rho": (1, 0)}, "must be .low, high."),
        (lorenz, {}, "one or two"),
        (lorenz, {"x0[2]": (0, 5)}, "'z' is in no conserved total"),
        (lorenz, {"x0[3]": (0, 5)}, r"entries are 'x0\[0\]' to"),
        (ji.systems.five_oscillators(), {"omega": (0, 1)}, r"omega\[0\]"),
        (ramp, {"a": (0, 1)}, "does not repeat"),
        (
            ji.Flow(lambda t, x, p: p["a"] - x, [0], {"a": 2}, events=[reset]),
            {"a": (0, 3)},
            "events",
        ),
    ]:
        with pytest.raises(ValueError, match=message):
            ji.bifurcations(system, ranges)
