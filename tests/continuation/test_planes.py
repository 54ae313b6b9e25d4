"""Points of codimension two and the curves that they bear, against normal forms and SciPy."""

import numpy as np
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp

import jaxinfer as ji
from benchmarks.bifurcation_models import PLANES, Model
from jaxinfer.continuation.result import MEETINGS
from jaxinfer.plot.canvas import windowless_figure

RANGES = {"a": (-1, 0.7), "b": (-0.8, 1)}


def plane(equations, x0, kind):
    """The curves by kind, once the one point of codimension two is where it should be."""
    system = Model(equations, x0, {"a": 0.1, "b": 0.1}, RANGES).system
    found = ji.bifurcations(system, RANGES, sweep=0)
    (point,) = (point for point in found.points if point.kind in MEETINGS)
    assert (found.status, point.kind) == ("ok", kind) and kind in repr(found)
    assert all(abs(point.params[name]) <= point.error[name] < 1e-6 for name in RANGES)
    assert_allclose(point.state, 0, atol=1e-6)
    assert kind in [text.get_text() for text in _legend(found)]
    return sorted(found.branches, key=lambda branch: branch.kind)


def _legend(found):
    return found.plot(windowless_figure(5, 4).subplots()).get_legend().get_texts()


def test_a_cusp():
    (fold,) = plane({"x": "a + b*x - x**3"}, [0.5], "cusp")
    assert_allclose(27 * fold.params["a"] ** 2, 4 * fold.params["b"] ** 3, atol=1e-7)


def escapes(a, b):
    """Whether the saddle's unstable manifold passes outside of its stable one."""
    x = (np.sqrt(b * b - 4 * a) - b) / 2
    rate = (np.sqrt(x * x + 4 * (b + 2 * x)) - x) / 2

    def beyond(t, u):
        return u[0] - x

    def turns_back(t, u):
        return u[1]

    beyond.terminal = turns_back.terminal = True
    turns_back.direction = -1
    run = solve_ivp(
        lambda t, u: [u[1], a + b * u[0] + u[0] ** 2 - u[0] * u[1]],
        (0, 1e3),
        [x - 1e-7, -1e-7 * rate],
        "DOP853",
        events=[beyond, turns_back],
        rtol=1e-11,
        atol=1e-13,
    )
    return bool(len(run.t_events[0]))


def test_a_bogdanov_takens_point():
    equations = {"x": "y", "y": "a + b*x + x**2 - x*y"}
    fold, homoclinic, hopf = plane(equations, [-0.1, 0], "bogdanov-takens")
    assert_allclose(fold.params["a"], fold.params["b"] ** 2 / 4, atol=1e-8)
    assert_allclose(hopf.params["a"], 0, atol=1e-8)
    assert sorted(hopf.ends) == sorted(homoclinic.ends) == ["bogdanov-takens", "range"]
    places = np.transpose([*homoclinic.params.values()])
    for a, b in places[places[:, 1] < -0.02][::3]:
        assert [escapes(a + by, b) for by in (-1e-6, 1e-6)] == [True, False]
    assert homoclinic.stable.all() and np.isinf(homoclinic.period).all()


def test_a_bautin_point_in_bent_coordinates():
    y = "(w + x*x/2)"
    growth = f"(a + b*(x*x + {y}**2) - (x*x + {y}**2)**2)"
    equations = {"x": f"{growth}*x - {y}", "w": f"{growth}*{y} + x - x*({growth}*x - {y})"}
    folds, _ = plane(equations, [0.5, 0], "bautin")
    assert (folds.kind, sorted(folds.ends)) == ("fold of cycles", ["bautin", "range"])
    assert_allclose(folds.params["a"], -(folds.params["b"] ** 2) / 4, atol=1e-6)


def test_a_zero_hopf_point():
    growth = "(b - z + 0.3*z*z)"
    equations = {"z": "a + z*z + x*x + y*y", "x": f"{growth}*x - 3*y", "y": f"{growth}*y + 3*x"}
    fold, hopf, torus = plane(equations, [0.5, 0.1, 0], "zero-hopf")
    assert (fold.kind, hopf.kind, sorted(torus.ends)) == ("fold", "hopf", ["range", "zero-hopf"])
    assert_allclose(torus.params["b"], 0, atol=1e-6)


def test_a_double_hopf_point():
    first, second = "(a - x*x - y*y - 0.5*(u*u + v*v))", "(b - u*u - v*v - 0.4*(x*x + y*y))"
    equations = {"x": f"{first}*x - y", "y": f"{first}*y + x"}
    equations |= {"u": f"{second}*u - 1.37*v", "v": f"{second}*v + 1.37*u"}
    _, _, *tori = plane(equations, [0.5, 0, 0.5, 0], "double hopf")
    tori.sort(key=lambda torus: torus.params["b"].max())
    for torus, slope in zip(tori, (0.4, 2), strict=True):
        assert "double hopf" in torus.ends
        assert_allclose(torus.params["b"], slope * torus.params["a"], atol=1e-6)


def test_bazykins_points_are_multiple_roots():
    model = PLANES["Bazykin"]
    found = ji.bifurcations(model.system, model.ranges, sweep=0, turns=0)
    cusps, double_zeros = found.of("cusp"), found.of("bogdanov-takens")
    assert (found.status, len(cusps), len(double_zeros)) == ("ok", 2, 2)
    x = np.polynomial.Polynomial([0, 1])
    for point in cusps + double_zeros:
        (a, d), (prey, predators) = point.params.values(), point.state
        cubic = x - (1 + a * x) - d * (1 - 0.01 * x) * (1 + a * x) ** 2  # Its roots are equilibria.
        trace = prey * (a * predators / (1 + a * prey) ** 2 - 0.01) - d * predators
        third = cubic.deriv(2)(prey) if point in cusps else trace
        assert_allclose([cubic(prey), cubic.deriv()(prey), third], 0, atol=1e-6)
