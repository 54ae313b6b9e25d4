"""First mistakes get a message in the user's terms, at the user's line."""

import math
import pickle
import random
import time

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import expit

import jaxinfer as ji
from jaxinfer.dynamics import progress

GENERATOR = np.random.default_rng(0)


def branching(t, x, p):
    if x[0] > 0:  # here
        return -x
    return x


def filling(t, x, p):
    dx = np.zeros(2)
    dx[0] = x[1]  # here
    return dx


def assigning(t, x, p):
    dx = jnp.zeros(2)
    dx[0] = x[1]  # here
    return dx


def unpacking(t, x, p):
    (a,) = p
    return a * x  # here


def kicked(t, x, p):
    drift = -x
    return drift + np.random.normal(size=2)  # here


MISTAKES = [
    (lambda t, x, p: -np.sin(x), "`np.sin` cannot take. Write `jnp.sin`"),  # here
    (lambda t, x, p: -x * math.exp(t), "`math.exp` cannot take. Write `jnp.exp`"),  # here
    (lambda t, x, p: np.array([x[1], -x[0]]), "Write `jnp.array`"),  # here
    (lambda t, x, p: expit(x), "`expit` cannot take. Compute with jax.numpy"),  # here
    (lambda t, x, p: x * max(x[0], 0), "jnp.maximum"),  # here
    (lambda t, x, p: np.zeros_like(x), "entry by entry"),  # here
    (lambda t, x, p: x ^ 2, "x**2"),  # here
    (lambda t, x, p: p.a * x, 'p["name"]'),  # here
    (lambda t, x: -x, "takes (t, x), but must take (t, x, p)"),  # here
    (lambda x, t: -x, "The time comes first"),  # here
    (lambda y, t, p: -y, "The time comes first"),  # here
    (lambda t, x, a, b: -x, 'p["name"]'),  # here
    (lambda t, x, p, past: -x, "give delays="),  # here
    (lambda t, x, p: [x[1], x[2]], "the last variable is x[1]"),  # here
    (lambda t, x, p: x + GENERATOR.normal(), "noise="),  # here
    (lambda t, x, p: x + np.random.default_rng().random(2), "noise="),  # here
    (lambda t, x, p: x * float(random.random() < 1e-9), "noise="),  # here
    (lambda t, x, p: np.random.normal(x), "noise="),  # here
    (branching, "jnp.where"),
    (filling, "jnp.array([dx, dy])"),
    (assigning, "jnp.array([dx, dy])"),
    (unpacking, 'p["name"]'),
    (kicked, "noise="),
]


@pytest.mark.parametrize("kind", [ji.Flow, ji.Map])
@pytest.mark.parametrize(("field", "advice"), MISTAKES)
def test_a_mistake_in_a_field_is_explained_at_its_line(kind, field, advice):
    with pytest.raises((TypeError, ValueError, IndexError)) as caught:
        kind(field, [1.0, 2.0], {"a": 1.0})
    message = str(caught.value)
    assert advice in message.replace("(n, x, p)", "(t, x, p)") and "racer" not in message
    assert __file__ in message and message.endswith("# here")


def test_so_it_is_in_any_other_function():
    with pytest.raises(TypeError, match="jnp.tanh"):
        ji.Flow(lambda t, x, p, past: np.tanh(past[0]), [1.0], delays=[1.0])
    with pytest.raises(TypeError, match=r"noise takes \(x\)"):
        ji.Flow(lambda t, x, p: -x, [1.0], noise=lambda x: x[None])
    with pytest.raises(TypeError, match="jnp.cos"):
        ji.average(ji.systems.logistic(), lambda x: np.cos(x))
    with pytest.raises(TypeError, match="add a return"):
        ji.Flow(lambda t, x, p: None, [1.0])


@pytest.mark.parametrize(
    "field",
    [
        lambda t, x, p: np.sin(1.0) * math.pi * x[::-1],
        lambda t, x, p: np.random.default_rng(1).normal(size=(2, 2)) @ x,
        lambda t, x, p: x.at[0].set(x[-1]),
        lambda t, x, p: eqx.error_if(x, x[0] > 9, "too large"),
        lambda *arguments: -arguments[1],
    ],
)
def test_what_only_looks_like_a_mistake_is_taken(field):
    assert ji.Flow(field, [1.0, 2.0]).size == 2


@pytest.mark.parametrize(
    ("call", "advice"),
    [
        (lambda s: ji.simulate(s, t_span=(0, 1)), "simulate.*Did you mean 'time'"),
        (lambda s: ji.simulate(s, r=3), r"system.replace\(r="),
        (lambda s: ji.lyapunov_spectrum(s, y0=[1]), r"system.replace\(x0="),
        (lambda s: ji.local_exponents(s, precison=1), "local_exponents.*Did you mean 'precision'"),
        (lambda s: ji.Flow(s.field, [1.0], rate=2), "Flow.*params={'rate'"),
        (lambda s: ji.Map(s.field, [1.0], args=(2,)), "Did you mean 'params'"),
    ],
)
def test_an_unknown_keyword(call, advice):
    with pytest.raises(TypeError, match=advice):
        call(ji.systems.logistic())


def test_a_verb_can_be_sent_to_another_process():
    assert pickle.loads(pickle.dumps(ji.simulate)) is ji.simulate


@pytest.mark.parametrize("shown", [None, False])
def test_a_long_call_writes_whole_lines_to_a_log(shown, monkeypatch, capsys):
    monkeypatch.setattr(progress, "QUIET", (0.01, 0.01))
    printed = ""
    with progress.alive("sweep", shown), progress.alive("inner"), progress.Progress("", 4) as bar:
        bar.advance(1)
        for _ in range(5 if shown is False else 500):
            time.sleep(0.02)
            if "done\n" in (printed := printed + capsys.readouterr().err):
                break
    assert "\r" not in printed and "inner" not in printed
    assert (
        ("25% of the known work done\n" in printed) == ("sweep has" in printed) == (shown is None)
    )
