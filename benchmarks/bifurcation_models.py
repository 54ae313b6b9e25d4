"""Models with bifurcations, each written once for JAX and for a peer's Fortran.

Equations are text in the variables' and parameters' names, with `**` for powers.
"""

from typing import NamedTuple

import jax.numpy as jnp

import jaxinfer as ji

_FUNCTIONS = {name: getattr(jnp, name) for name in ("exp", "tanh", "cosh", "sin", "cos", "sqrt")}


class Model(NamedTuple):
    equations: dict
    x0: list
    params: dict
    ranges: dict
    discrete: bool = False

    @property
    def system(self):
        codes = [compile(text, "<model>", "eval") for text in self.equations.values()]

        def field(t, x, p):
            names = _FUNCTIONS | p | dict(zip(self.equations, x, strict=True)) | {"t": t}
            return jnp.stack([eval(code, names) for code in codes])

        kind = ji.Map if self.discrete else ji.Flow
        return kind(field, self.x0, self.params, names=list(self.equations))


MODELS = {
    "Lorenz": Model(
        {"x": "s*(y - x)", "y": "x*(r - z) - y", "z": "x*y - b*z"},
        [1, 1, 1],
        {"s": 10, "b": 8 / 3, "r": 28},
        {"r": (0, 30)},
    ),
    "Hodgkin-Huxley": Model(
        {
            "v": "i - 120*m**3*h*(v - 50) - 36*n**4*(v + 77) - 0.3*(v + 54.4)",
            "m": "0.1*(v + 40)/(1 - exp(-(v + 40)/10))*(1 - m) - 4*exp(-(v + 65)/18)*m",
            "h": "0.07*exp(-(v + 65)/20)*(1 - h) - h/(1 + exp(-(v + 35)/10))",
            "n": "0.01*(v + 55)/(1 - exp(-(v + 55)/10))*(1 - n) - 0.125*exp(-(v + 65)/80)*n",
        },
        [-65, 0.05, 0.6, 0.32],
        {"i": 0},
        {"i": (0, 200)},
    ),
    "Rössler": Model(
        {"x": "-y - z", "y": "x + a*y", "z": "b + z*(x - c)"},
        [1, 1, 0],
        {"a": 0.2, "b": 0.4, "c": 2},
        {"c": (0.5, 5.2)},
    ),
    "Brusselator": Model(
        {"x": "a - (b + 1)*x + x**2*y", "y": "b*x - x**2*y"},
        [1, 1],
        {"a": 1, "b": 1},
        {"b": (1, 5)},
    ),
    "Morris-Lecar": Model(
        {
            "v": "(i - 2*(v + 60) - 8*w*(v + 84) - 2*(1 + tanh((v + 1.2)/18))*(v - 120))/20",
            "w": "phi*cosh((v - 12)/34.8)*((1 + tanh((v - 12)/17.4))/2 - w)",
        },
        [-60, 0.01],
        {"i": 0, "phi": 0.23},
        {"i": (-20, 120)},
    ),
    "FitzHugh-Nagumo": Model(
        {"v": "v - v**3/3 - w + i", "w": "0.08*(v + 0.7 - 0.8*w)"},
        [-1, -0.5],
        {"i": 0},
        {"i": (0, 2)},
    ),
    "stirred tank": Model(
        {"u": "-u + d*(1 - u)*exp(v)", "v": "-3*v + 14*d*(1 - u)*exp(v)"},
        [0.1, 0.1],
        {"d": 0.01},
        {"d": (0.01, 0.2)},
    ),
    "predator and prey": Model(
        {"x": "x*(1 - x/k) - x*y/(1 + x)", "y": "y*(x/(1 + x) - 0.4)"},
        [0.5, 0.5],
        {"k": 1},
        {"k": (0.3, 4)},
    ),
    "Goldbeter": Model(
        {
            "m": "vs/(1 + n**4) - 0.65*m/(0.5 + m)",
            "a": "0.38*m - 3.2*a/(2 + a) + 1.58*b/(2 + b)",
            "b": "3.2*a/(2 + a) - 6.58*b/(2 + b) + 2.5*c/(2 + c)",
            "c": "5*b/(2 + b) - 2.5*c/(2 + c) - 1.9*c + 1.3*n - 0.95*c/(0.2 + c)",
            "n": "1.9*c - 1.3*n",
        },
        [0.5] * 5,
        {"vs": 0.76},
        {"vs": (0.2, 1.5)},
    ),
    "toggle switch": Model(
        {"u": "a/(1 + v**2) - u", "v": "5/(1 + u**3) - v"}, [0.1, 4], {"a": 1}, {"a": (0.5, 30)}
    ),
    "torus circuit": Model(
        {
            "x": "(-(0.5 + nu)*x + 0.5*y - 0.328578*x**3 + 0.933578*(y - x)**3)/0.6",
            "y": "0.5*x + 0.1*y - z - 0.933578*(y - x)**3",
            "z": "y",
        },
        [0.1, 0.1, 0.1],
        {"nu": -0.9},
        {"nu": (-0.616, -0.55)},
    ),
    "logistic map": Model({"x": "r*x*(1 - x)"}, [0.3], {"r": 2}, {"r": (0.5, 3.57)}, True),
    "Hénon map": Model(
        {"x": "1 - a*x**2 + y", "y": "0.3*x"}, [0.1, 0.1], {"a": 0}, {"a": (-0.2, 1.055)}, True
    ),
}


def _rate(potential):
    return f"5/(1 + exp(0.56*(6 - ({potential}))))"


PLANES = {
    "Bazykin": Model(
        {"x": "x - x*y/(1 + a*x) - 0.01*x**2", "y": "-y + x*y/(1 + a*x) - d*y**2"},
        [2, 1],
        {"a": 0.3, "d": 0.1},
        {"a": (0.01, 1), "d": (0.001, 30)},
    ),
    "Morris-Lecar": Model(
        {
            "v": "(i - 2*(v + 60) - 8*w*(v + 84) - 2*(1 + tanh((v + 1.2)/18))*(v - 120))/20",
            "w": "cosh((v - s)/34.8)*((1 + tanh((v - s)/17.4))/2 - w)/15",
        },
        [-60, 0.01],
        {"i": 0, "s": 12},
        {"i": (-50, 300), "s": (-5, 25)},
    ),
    "Jansen-Rit": Model(
        {
            "x": "u",
            "y": "v",
            "z": "w",
            "u": f"325*{_rate('y - z')} - 200*u - 10000*x",
            "v": f"325*(p + 0.8*c*{_rate('c*x')}) - 200*v - 10000*y",
            "w": f"1100*0.25*c*{_rate('0.25*c*x')} - 100*w - 2500*z",
        },
        [0.1, 20, 15, 0, 0, 0],
        {"p": 120, "c": 135},
        {"p": (-100, 450), "c": (50, 200)},
    ),
}
