"""Which attractor at one value of a parameter goes on as which at the next.

Two match if turning the parameter slowly carries each to the other. One that ends falls onto some
other attractor, but does not come back when the parameter does.
"""

import numpy as np
from jaxtyping import Int

from jaxinfer.attractors.fates import Fates
from jaxinfer.attractors.labelling import STRIDE, WITNESSES, Points, part, whole_turns
from jaxinfer.integrate.ensemble import Schedule
from jaxinfer.lyapunov.settled import SAMPLES_PER_TURN

_REACH = 3  # Values over which a match is sought, since the starts can miss a small basin.
_STAGES, _TURNS = 16, 16  # From one value to another, and the turns of the orbit in each stage.


def identities(fates: Fates, order: Int[np.ndarray, " rows"]) -> list[np.ndarray]:
    """For the attractors of each row, numbers that last from row to row in this `order`."""
    found = fates.attractors
    pairs = [p for gap in range(1, _REACH + 1) for p in zip(order, order[gap:], strict=False)]
    pairs = [(row, to) for row, to in pairs if found[row] and found[to]]
    trips = [(a, i, b) for p in pairs for a, b in (p, p[::-1]) for i in range(len(found[a]))]
    if trips:
        members = np.array([fates.members[a, found[a][i].member] for a, i, _ in trips])
        ends = _carried(fates, members, fates.members[[b for *_, b in trips], 0])
    lands = {
        (a, i, b): int(np.argmin([one.distance(ends[n]) for one in found[b]]))
        for n, (a, i, b) in enumerate(trips)
        if np.isfinite(ends[n]).all()
    }
    numbers, count = [np.full(len(row), -1) for row in found], 0
    for place, row in enumerate(order):
        for before in order[:place][::-1][:_REACH]:
            for i, number in enumerate(numbers[before]):
                j = lands.get((before, i, row))
                mutual = j is not None and lands.get((row, j, before)) == i
                if mutual and numbers[row][j] < 0 and number not in numbers[row]:
                    numbers[row][j] = number
        new = np.flatnonzero(numbers[row] < 0)
        numbers[row][new], count = count + np.arange(len(new)), count + len(new)
    return numbers


def _carried(fates: Fates, members: np.ndarray, goals: np.ndarray) -> Points:
    """Witnesses of the `members`, once their parameters have been turned to those of `goals`."""
    ensemble, spectra, discrete = fates.ensemble, fates.spectra[members], fates.system.discrete
    here, there = part(fates.values, members), part(fates.values, goals)
    x, t = spectra.state, spectra.clock
    forcing = fates.turns[members // fates.members.shape[1], -1]
    span = _TURNS * spectra.time_scale * (_TURNS if discrete else 1)
    for share in np.linspace(0, 1, _STAGES + 1)[1:]:
        values = {name: (1 - share) * here[name] + share * there[name] for name in here}
        # A forcing keeps its phase while its period changes.
        before, forcing = forcing, whole_turns(ensemble, values)[:, -1]
        t = t * np.divide(forcing, before, out=np.ones(len(t)), where=before * forcing > 0)
        t = t.round() if discrete else t
        x = ensemble.sample(values | {"x0": x}, np.ones(1), 0, Schedule(t, span=span))[:, 0]
        t = t + span
    dt = STRIDE * spectra.time_scale / (1 if discrete else SAMPLES_PER_TURN)
    x = ensemble.sample(there | {"x0": x}, np.ones(WITNESSES), 0, Schedule(t, span=dt))
    return np.dstack([x, t[:, None] + np.outer(dt, 1 + np.arange(WITNESSES))])
