"""A first unit for each variable, from the start where that says something, else from the rule.

A start of zero, or a tiny seed, says nothing. Such a variable is as large as the others drive it,
or as it must be for the rule to bend. Only ratios that no change of units alters are compared.
"""

from collections.abc import Callable

import numpy as np
from jaxtyping import Bool, Float

from jaxinfer.orbits.linearisation import Table

# It takes states, and for each a number in [0, 1) that picks parameters and a time.
Rule = Callable[[np.ndarray, np.ndarray], Table]
Vector = Float[np.ndarray, "variables"]

_NEGLIGIBLE = 100  # A start is a seed if its variable gets larger by more than this factor.
_DECADES = 10.0 ** np.arange(-60, 61, 4)
_SPOTS = np.array([0.382, 0.146, 0.618, 0.854])
_LONGEST_LOOP = 6


def first_units(rule: Rule, x0: Vector, fixed: Vector, least_rate: float) -> Vector:
    """Those that are `fixed` above zero stay. `least_rate` is 1 for a map, and 0 for a flow."""
    signs, places = np.where(x0 < 0, -1.0, 1.0), range(len(x0))

    def bends(place: int, sizes: np.ndarray) -> np.ndarray:
        return _bends(rule, x0, place, signs[place] * sizes, least_rate)

    def least_bending(place: int) -> float:
        finer = _DECADES[bends(place, _DECADES).argmax()] * 10 ** np.linspace(-4, 0, 17)
        return finer[bends(place, finer).argmax()]

    telling = [x0[i] != 0 and bends(i, _NEGLIGIBLE * abs(x0[i, None]))[0] for i in places]
    units = np.where(fixed > 0, fixed, abs(x0) * telling)
    nonlinear = (i for i in places if not units[i] and bends(i, _DECADES[-1:])[0])
    while not units.all():
        driven = _driven(rule, signs * units, least_rate)
        if (driven > units).any():
            units[:] = driven
        elif (place := next(nonlinear, None)) is not None:
            units[place] = least_bending(place)
        else:  # The rule is linear in what is left, so any unit serves for the first of those.
            first = np.argmax((units == 0) * (1 + (x0 != 0)))
            units[first] = abs(x0[first]) or 1
    return np.where((fixed > 0) | (units > _NEGLIGIBLE * abs(x0)), units, abs(x0))


def _rates(slopes: Float[np.ndarray, "variables variables"], least: float) -> Vector:
    """That of each variable, from the shortest loops by which it acts on itself."""
    rates, power = np.sqrt((slopes * slopes.T).sum(1)), slopes
    for length in range(3, _LONGEST_LOOP + 1):
        if not rates.all():
            power = power @ slopes
            rates = np.where(rates > 0, rates, (power * slopes.T).sum(1) ** (1 / length))
    return np.maximum(rates, least)


def _bends(
    rule: Rule, x0: Vector, place: int, values: Float[np.ndarray, "values"], least: float
) -> Bool[np.ndarray, "values"]:
    """Whether the rule is far from linear as one variable goes from zero to each of these."""
    states = np.tile(x0, (1 + len(values), 1))
    states[:, place] = np.append(0, values)
    table = rule(states, np.full(len(states), _SPOTS[0]))
    base, slopes = table.by_state[0], table.by_state[1:]
    rates = _rates(abs(base), least)
    changed = (base != 0) & (abs(slopes - base) > abs(base) / 2)
    # A slope that was zero counts once it closes a loop that is faster than its two variables.
    room = np.outer(rates, rates)
    new_loop = (room > 0) & (abs(slopes * slopes.mT - base * base.T) > room)
    speed = table.value[:, place]  # A variable without a rate shows in how it changes its speed.
    stalls = (rates[place] == 0) & (speed[0] != 0) & (abs(speed[1:] - speed[0]) > abs(speed[0]))
    finite = np.isfinite(table.array).all((1, 2))
    return (changed | new_loop).any((1, 2)) | stalls | ~(finite[0] & finite[1:])


def _driven(rule: Rule, known: Vector, least: float) -> Vector:
    """The units, with those that were zero filled in wherever a source or another one sets them."""
    shares = 1 + 0.5 * np.cos(np.outer(1 + np.arange(len(_SPOTS)), 1 + np.arange(len(known))))
    typical = Table(np.nan_to_num(abs(rule(known * shares, _SPOTS).array), posinf=0).mean(0))
    slopes, units = typical.by_state, abs(known)
    rates = _rates(slopes, least)[:, None]
    # Two that act on each other are of like size, so that units do not fade along a lattice.
    mutual = np.sqrt(slopes * slopes.T)
    gains = slopes / np.where(mutual > 0, np.maximum(mutual, rates / 4), rates)
    gains = np.where(rates > 0, gains, 0)
    sources = np.where(rates[:, 0] > 0, typical.value / rates[:, 0], 0)
    while True:
        new = np.where(units > 0, units, np.maximum((gains * units).max(1), sources))
        if (new > 0).sum() == (units > 0).sum():
            return units
        units = new
