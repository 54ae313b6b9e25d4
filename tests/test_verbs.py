"""What all verbs have in common: `engine=` and `progress=`."""

import inspect
import sys
import threading
from contextlib import suppress
from functools import partial

import numpy as np
import pytest

import jaxinfer as ji
from jaxinfer.dynamics import progress
from jaxinfer.integrate import engines
from tests.io.results import DECAY, X, example

LOGISTIC = ji.systems.logistic(r=3.2)
STARTS = {"x0": np.array([[0.2], [0.4]])}
TARGET = ji.targets.Exponents([-0.5])

WITH_AN_ENGINE = {
    "abc": partial(ji.abc, LOGISTIC, [0.6, 0.7], [1, 2], prior={"r": (2, 3)}, noise=0.1),
    "average": partial(ji.average, LOGISTIC),
    "basins": partial(ji.basins, LOGISTIC, STARTS),
    "bifurcations": partial(ji.bifurcations, LOGISTIC, {"r": (2.5, 3.2)}),
    "density": partial(ji.density, LOGISTIC),
    "design": partial(ji.design, LOGISTIC, TARGET, {"r": (2.1, 2.9)}),
    "entropy_production": partial(ji.entropy_production, DECAY),
    "first_passage": partial(ji.first_passage, DECAY, lambda x: x[0] - 1),
    "fit": partial(ji.fit, DECAY, X[:50], 0.05),
    "forecast": partial(ji.forecast, DECAY, 1),
    "inferred_spectrum": lambda **options: ji.inferred_spectrum(example("posterior"), **options),
    "jacobian": partial(ji.jacobian, LOGISTIC),
    "local_exponents": partial(ji.local_exponents, LOGISTIC),
    "lyapunov_spectrum": partial(ji.lyapunov_spectrum, LOGISTIC),
    "nearest": partial(ji.nearest, LOGISTIC, TARGET),
    "orbit_diagram": partial(ji.orbit_diagram, LOGISTIC, {"r": [2.5, 3.2]}),
    "phase_response": partial(ji.phase_response, ji.systems.van_der_pol()),
    "poincare": partial(ji.poincare, LOGISTIC, period=1),
    "simulate": partial(ji.simulate, LOGISTIC),
    "sweep": partial(ji.sweep, LOGISTIC, {"r": [2.5, 3.2]}),
    "transverse_exponents": partial(ji.transverse_exponents, LOGISTIC, "x", [0.5]),
}
INSTANT = {"action", "load", "transitions"}
VERBS = {
    name: verb
    for module in (ji, ji.physiology)
    for name in module.__all__
    if inspect.isfunction(verb := getattr(module, name))
    and (module is ji or name in ("cardiorespiratory", "phase_coupling"))
}


def taking(option):
    return {name for name, verb in VERBS.items() if option in inspect.signature(verb).parameters}


def test_signatures_show_the_options():
    assert taking("engine") == WITH_AN_ENGINE.keys()
    assert taking("progress") == VERBS.keys() - INSTANT


@pytest.mark.parametrize("name", WITH_AN_ENGINE)
def test_the_first_run_of_each_verb_asks_for_the_given_engine(name):
    with pytest.raises(ValueError, match="unknown engine 'steam'"):
        WITH_AN_ENGINE[name](engine="steam")


@pytest.mark.parametrize("name", ["basins", "sweep", "transverse_exponents"])
def test_the_engine_holds_for_every_run_of_a_call_and_for_no_later_call(name, monkeypatch):
    asked, choose = [], engines.choose

    def noting(engine, *rest):
        asked.append(engine)
        return choose(None, *rest)  # The default one is the quickest to compile.

    monkeypatch.setattr(engines, "choose", noting)
    WITH_AN_ENGINE[name](engine="portable")
    assert set(asked) == {"portable"}
    ji.simulate(LOGISTIC)
    assert asked[-1] is None


@pytest.mark.parametrize("name", sorted(VERBS.keys() - INSTANT))
@pytest.mark.parametrize("shown", [None, False])
def test_each_verb_reports_to_a_log_unless_it_is_silenced(name, shown, monkeypatch):
    started = []
    monkeypatch.setattr(threading.Thread, "start", lambda thread: started.append(thread.name))
    with suppress(TypeError):  # The reports begin before the missing arguments are noticed.
        VERBS[name](progress=shown)
    assert started == ([] if shown is False else ["jaxinfer progress"])


@pytest.mark.parametrize("terminal", [False, True])
@pytest.mark.parametrize("shown", [None, False, True])
def test_progress_holds_for_the_verbs_that_a_verb_calls(terminal, shown, monkeypatch, capsys):
    monkeypatch.setattr(progress, "DELAY", 0)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    WITH_AN_ENGINE["poincare"](progress=shown)
    assert ("spectra" in capsys.readouterr().err) == (terminal if shown is None else shown)
