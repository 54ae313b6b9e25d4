"""Every verb takes an observable in the same forms."""

import jax.numpy as jnp
import numpy as np
import pytest

import jaxinfer as ji


def circle(t, x, p):
    """It settles on the circle of this `radius` around (0, `centre`), at one radian a time unit."""
    u, v = x[0], x[1] - p["centre"]
    growth = p["radius"] ** 2 - u**2 - v**2
    return jnp.array([growth * u - v, growth * v + u])


CENTRE, RADIUS = 0.5, 1.0
CIRCLE = ji.Flow(circle, [0.0, -0.5], {"centre": CENTRE, "radius": RADIUS}, names=["u", "v"])
TIMES = np.linspace(0.25, 6, 24)
V = CENTRE - np.cos(TIMES)
CROSSING = np.arccos(CENTRE)  # The time at which v first rises through zero.

# Each of them stands for the variable v.
FORMS = {
    "name": "v",
    "place": 1,
    "list": ["v"],
    "function": lambda x: x[1],
    "function of parameters": lambda x, p: x[1] * p["radius"],
}


def measured_by(target):
    """The misfit of the system as it is."""
    steer = ji.DesignFilter(CIRCLE, target, {"centre": (0, 1)})
    return steer._judge.measure(np.array([[0.5]]), 2048).misfit()[0]


VERBS = {
    "average": (lambda v: ji.average(CIRCLE, v).value, CENTRE),
    "jacobian": (lambda v: ji.jacobian(CIRCLE, v, "centre").slopes["centre"], 1),
    "density": (lambda v: ji.density(CIRCLE, v, time=200).std, RADIUS / 2**0.5),
    "first_passage": (lambda v: ji.first_passage(CIRCLE, v).mean, CROSSING),
    "poincare": (lambda v: ji.poincare(CIRCLE, v, points=2).x[0, 0], np.sin(CROSSING)),
    "orbit_diagram": (
        lambda v: ji.orbit_diagram(CIRCLE, {"centre": [CENTRE]}, v, points=1).values,
        CENTRE + RADIUS,
    ),
    "Mean": (lambda v: measured_by(ji.targets.Mean(v, CENTRE)), 0),
    "Amplitude": (lambda v: measured_by(ji.targets.Amplitude(v, RADIUS)), 0),
    "Data": (lambda v: measured_by(ji.targets.Data(V, TIMES, observe=v)), 0),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("verb", VERBS)
def test_each_verb_takes_each_form(verb, form):
    call, exact = VERBS[verb]
    allowed = 0.01 if exact else 0.1  # A misfit counts in tolerances.
    assert np.ravel(call(FORMS[form])) == pytest.approx([exact], abs=allowed)


@pytest.mark.parametrize("form", FORMS)
def test_fit_takes_each_form(form, monkeypatch):
    def stop(model, *rest):
        raise StopIteration(model.measure(jnp.array([3.0, 4.0])).tolist())

    monkeypatch.setattr("jaxinfer.fitting.verb.bare_plan", stop)
    with pytest.raises(StopIteration, match=r"\[4.0\]"):
        ji.fit(CIRCLE, V, times=TIMES, observe=FORMS[form])


def test_each_member_shows_an_observable_its_own_parameters():
    def height(x, p):
        return x[1] + p["radius"] ** 2

    radii = np.array([1.0, 2.0])
    means = ji.average(CIRCLE, height, over={"radius": radii}).value
    np.testing.assert_allclose(means, CENTRE + radii**2, atol=1e-4)
    peaks = ji.orbit_diagram(CIRCLE, {"radius": radii}, height, points=1).values[:, 0]
    np.testing.assert_allclose(peaks, CENTRE + radii + radii**2, atol=1e-4)
    assert ji.jacobian(CIRCLE, height).slopes["radius"] == pytest.approx(2 * RADIUS, abs=1e-4)


@pytest.mark.parametrize("verb", sorted(VERBS.keys() - {"jacobian"}))
def test_each_verb_refuses_the_same_mistakes(verb):
    with pytest.raises(ValueError, match=r"unknown variable 'w': the system has \['u', 'v'\]"):
        VERBS[verb][0]("w")
    with pytest.raises(TypeError, match="an observable must be a function of one state"):
        VERBS[verb][0](2.5)
