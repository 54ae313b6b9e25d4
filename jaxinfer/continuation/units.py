"""A first unit for each variable, from the start where that says something, else from the rule.

A start of zero, or a tiny seed, says nothing. Such a variable is as large as the others drive it,
or as it must be for the rule to bend. Only ratios that no change of units alters are compared.
"""

from collections.abc import Callable

import numpy as np

# From states, and a number in [0, 1) for each that picks parameters and a time, to (f, ∂f/∂x).
Rule = Callable[[np.ndarray, np.ndarray], np.ndarray]

_NEGLIGIBLE = 100  # A start is a seed if its variable gets larger by more than this factor.
_DECADES = 10.0 ** np.arange(-60, 61, 4)
_SPOTS = np.array([0.382, 0.146, 0.618, 0.854])


def first_units(rule: Rule, x0: np.ndarray, fixed: np.ndarray, least_rate: float) -> np.ndarray:
    """Those that are `fixed` above zero stay. `least_rate` is 1 for a map, and 0 for a flow."""
    signs, places = np.where(x0 < 0, -1.0, 1.0), np.arange(len(x0))

    def bends(place: int, sizes: np.ndarray) -> np.ndarray:
        return _bends(rule, x0, place, signs[place] * sizes, least_rate)

    telling = [x0[i] != 0 and bends(i, _NEGLIGIBLE * abs(x0[i, None]))[0] for i in places]
    units, untried = np.where(fixed > 0, fixed, abs(x0) * telling), list(places)
    while not units.all():
        if ((driven := _driven(rule, signs * units, least_rate)) > units).any():
            units = driven
        elif untried := [i for i in untried if not units[i]]:
            while untried and not bends(untried[0], _DECADES[-1:])[0]:
                untried.pop(0)
            if untried:
                place = untried.pop(0)
                finer = _DECADES[bends(place, _DECADES).argmax()] * 10 ** np.linspace(-4, 0, 17)
                units[place] = finer[bends(place, finer).argmax()]
        else:  # The rule is linear in what is left, so any unit serves for the first of those.
            place = np.argmax((units == 0) * (1 + (x0 != 0)))
            units[place] = abs(x0[place]) or 1
    return np.where((fixed > 0) | (units > _NEGLIGIBLE * abs(x0)), units, abs(x0))


def _rates(slopes: np.ndarray, least: float) -> np.ndarray:
    """That of each variable, from the shortest loops by which it acts on itself."""
    rates, power = np.sqrt((slopes * slopes.T).sum(1)), slopes
    for length in range(3, 7):
        if not rates.all():
            power = power @ slopes
            rates = np.where(rates > 0, rates, (power * slopes.T).sum(1) ** (1 / length))
    return np.maximum(rates, least)


def _bends(rule: Rule, x0: np.ndarray, place: int, values: np.ndarray, least: float) -> np.ndarray:
    """Whether the rule is far from linear as one variable goes from zero to each of these."""
    states = np.tile(x0, (1 + len(values), 1))
    states[:, place] = np.append(0, values)
    table = rule(states, np.full(len(states), _SPOTS[0]))
    base, slopes = table[0, :, 1:], table[1:, :, 1:]
    rates = _rates(abs(base), least)
    loops, room = abs(slopes * slopes.mT - base * base.T), np.outer(rates, rates)
    bent = ((base != 0) & (abs(slopes - base) > abs(base) / 2)) | ((room > 0) & (loops > room))
    own = table[:, place, 0]  # A variable without a rate shows in how it changes its own speed.
    stalls = (rates[place] == 0) & (own[0] != 0) & (abs(own[1:] - own[0]) > abs(own[0]))
    finite = np.isfinite(table).all((1, 2))
    return bent.any((1, 2)) | stalls | ~(finite[0] & finite[1:])


def _driven(rule: Rule, known: np.ndarray, least: float) -> np.ndarray:
    """The units, with those that were zero filled in wherever a source or another one sets them."""
    shares = 1 + 0.5 * np.cos(np.outer(1 + np.arange(len(_SPOTS)), 1 + np.arange(len(known))))
    table = np.nan_to_num(abs(rule(known * shares, _SPOTS)), posinf=0).mean(0)
    slopes, units = table[:, 1:], abs(known)
    rates = _rates(slopes, least)[:, None]
    # Two that act on each other are of like size, so that units do not fade along a lattice.
    mutual = np.sqrt(slopes * slopes.T)
    gains = slopes / np.where(mutual > 0, np.maximum(mutual, rates / 4), rates)
    gains, sources = (np.where(rates > 0, a, 0) for a in (gains, table[:, :1] / rates))
    while True:
        new = np.where(units > 0, units, np.maximum((gains * units).max(1), sources[:, 0]))
        if (new > 0).sum() == (units > 0).sum():
            return units
        units = new
