"""Where each start ends, for the least work that tells lasting chaos from a transient.

A short spectrum certifies most regular orbits. Only long ones show that chaos lasts, so a few
scouts get those, and vouch for the members that have come to the same attractor.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jaxinfer.attractors.labelling import (
    STRIDE,
    WITNESSES,
    Attractor,
    Values,
    label_attractors,
    orbit_points,
    part,
    whole_turns,
)
from jaxinfer.dynamics import System
from jaxinfer.lyapunov import Spectrum, lyapunov_spectrum
from jaxinfer.lyapunov.result import SIGNIFICANT
from jaxinfer.lyapunov.settled import orbit_ensemble, settle

# The steps of each look. The last lets a chaotic transient end, but gives no precise exponents.
_SHORT, *_LONGER = (1 << power for power in (11, 14, 16, 18))
_SCOUTS = 16  # In each row.


def _is(spectra: Spectrum, *regimes: str) -> np.ndarray:
    return np.any([spectra.regime == name for name in regimes], axis=0)


class Fates:
    """The attractors of some members, which come in equal `rows` that share their parameters.

    Attributes:
        members: Their numbers, as rows × starts.
        attractors: Those of each row.
        labels: Each member's place among the attractors of its row, or −1.
    """

    def __init__(self, system: System, values: Values, rows: int, options: dict[str, Any]) -> None:
        self.system, self.values, self.options = system, values, options
        self.ensemble = orbit_ensemble(system, options)
        everyone = np.arange(len(values["x0"]))
        self.members, self.labels = everyone.reshape(rows, -1), np.full(len(everyone), -1)
        self.turns = whole_turns(self.ensemble, part(values, self.members[:, 0]))
        self.attractors: list[list[Attractor]] = [[] for _ in range(rows)]
        self.brief = not options.keys() & {"time", "steps", "precision"}
        self.spectra, self.witnesses = self._look(everyone, _SHORT)
        self.sure = self._certified | (not self.brief)

        chaotic = (_is(self.spectra, "chaotic", "hyperchaotic") & ~self.sure).reshape(rows, -1)
        # The scouts are spread over the starts, so that they meet every large basin.
        share = chaotic.cumsum(1) * _SCOUTS // np.maximum(chaotic.sum(1, keepdims=True), 1)
        scouts = self._watch(everyone[np.diff(share, prepend=0).ravel() > 0], _LONGER[:1])
        ended = np.setdiff1d(scouts, self._watch(scouts, _LONGER[1:]))
        self.sure[scouts] = True
        # Where a scout's chaos ended late, that of any other member may.
        doubted = np.isin(self.members, ended).any(1).repeat(self.members.shape[1])
        self._label(self.sure | ~doubted)
        rest = ~self.sure & (self.labels < 0)
        self._watch(everyone[rest], _LONGER)
        self.sure[:] = True
        self._label(rest)

    @property
    def _certified(self) -> np.ndarray:
        return _is(self.spectra, "fixed point", "periodic", "quasiperiodic", "heteroclinic")

    @property
    def saddle(self) -> np.ndarray:
        spectra = self.spectra
        unstable = spectra.exponents[:, 0] > SIGNIFICANT * spectra.stderr[:, 0]
        return _is(spectra, "fixed point", "periodic") & unstable | _is(spectra, "heteroclinic")

    def _spectra(self, members: np.ndarray, **more: Any) -> Spectrum:
        over = part(self.values, members)
        found = lyapunov_spectrum(self.system, over=over, **self.options | more)
        return dataclasses.replace(found, engine="")

    def _look(self, members: np.ndarray, steps: int) -> tuple[Spectrum, np.ndarray]:
        """Spectra and witnesses. A member's number keeps its start the same in every look."""
        more = {"steps": steps, "first": members} if self.brief else {}
        values = part(self.values, members)
        spectra = settle(self.ensemble, values, self._spectra(members, **more))
        return spectra, orbit_points(self.ensemble, values, spectra, WITNESSES, STRIDE)

    def _watch(self, members: np.ndarray, lengths: Sequence[int]) -> np.ndarray:
        """Look ever longer at those without a certificate, and return the ones that stay so."""
        for steps in lengths:
            if members.size:
                spectra, self.witnesses[members] = self._look(members, steps)
                self.spectra = _with(self.spectra, members, spectra)
                self.sure[members] |= self._certified[members]
                members = members[~self._certified[members]]
        return members

    def _label(self, chosen: np.ndarray) -> None:
        chosen = chosen & ~self.saddle & (self.spectra.regime != "undecided")
        for row, turn, known in zip(self.members, self.turns, self.attractors, strict=True):
            if chosen[row].any():
                seen = part(self.values, row), self.spectra[row], self.witnesses[row]
                labels = label_attractors(
                    self.ensemble, *seen, chosen[row], self.sure[row], turn, known
                )
                self.labels[row] = np.maximum(self.labels[row], labels)

    def precise(self, members: np.ndarray) -> Spectrum:
        """The spectra of these members. In a single row, inexact ones get the default length."""
        found = self.spectra[members]
        rough = np.flatnonzero(~_is(found, "fixed point", "periodic") & self.brief)
        if not rough.size or len(self.members) > 1:
            return found
        finer = self._spectra(members[rough])
        alike = finer.regime == found.regime[rough]
        return _with(found, rough[alike], finer[alike])


def _with(spectra: Spectrum, members: np.ndarray, new: Spectrum) -> Spectrum:
    def replaced(old: np.ndarray, new: np.ndarray) -> np.ndarray:
        old = old.copy()
        old[members] = new
        return old

    return jax.tree.map(replaced, spectra, new)
