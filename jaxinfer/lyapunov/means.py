"""Rounds of time averages on the attractors that spectra have found."""

import functools
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jaxinfer.dynamics import System
from jaxinfer.dynamics.closures import Observable
from jaxinfer.lyapunov import engines
from jaxinfer.lyapunov.codes import Status
from jaxinfer.lyapunov.members import Members, namespace, repeat, uniform
from jaxinfer.lyapunov.model import Inputs, Model
from jaxinfer.lyapunov.noise import WORD
from jaxinfer.lyapunov.observing import Observing, Windows
from jaxinfer.lyapunov.result import Spectrum

_LANES, _BLOCKS = 16, 4  # Of each member.
_FOLDS, _LONGEST_WARMING = 16, 4096  # Factors of e, and turns.
_STIFF_STEPS, _NATIVE_STIFF_STEPS = 1 << 13, 1 << 19  # In a turn.


class Means:
    """Runs `observable` for the members of an ensemble, whose `spectra` have a leading axis."""

    def __init__(
        self,
        system: System,
        observable: Observable,
        values: Mapping[str, Any],
        spectra: Spectrum,
        seeds: Any,
        solver: Any,
    ) -> None:
        xp, dtype = namespace(spectra.time), spectra.time.dtype
        model, self.shared = Model.of(system, set(values) - {"x0"}, dtype)
        count = jax.eval_shape(lambda x: observable(system, x), system.x0).size
        self.program = Observing(model, observable, count, solver)

        def per_member(name: str, shape: tuple[int, ...]) -> Any:
            value = values.get(name, system.parameters[name])
            return xp.moveaxis(xp.broadcast_to(value, (len(seeds), *shape)), 0, -1)

        size = abs(spectra.exponents)
        slowest = xp.where(size > 4 * spectra.stderr, size, xp.inf).min(1)
        turn = xp.fmax(spectra.time_scale * (16 if model.discrete else 1), spectra.period)
        resting = spectra.regime == "fixed point"
        regular = resting | (spectra.regime == "periodic") | (spectra.regime == "quasiperiodic")
        fine, coarse = (1e-9, 1e-6) if dtype == np.float64 else (1e-6, 1e-5)
        self.members: Members = {
            "own": {name: per_member(name, shape) for name, shape in model.own},
            "x": xp.repeat(spectra.state.T[:, None], _LANES, 1),
            "t": xp.repeat(spectra.clock[None], _LANES, 0),
            "turn": turn,
            "warm": xp.clip(_FOLDS / slowest, 4 * turn, _LONGEST_WARMING * turn),
            "tolerance": xp.where(regular, fine, coarse).astype(dtype),
            "kick": xp.where(regular, 0, 1e-5).astype(dtype),
            "resting": resting,
            "seed": seeds,
            "active": turn > 0,
            "cap": xp.full_like(turn, _STIFF_STEPS),
        }

    def _run(self, members: Members, blocks: int, engine: engines.Engine) -> tuple[Members, Any]:
        """A warm-up and so many windows, in each of a member's lanes."""
        model, xp = self.program.model, namespace(members["turn"])
        draws = uniform(members["seed"], 4 + model.size, _LANES, model.dtype)
        own, each = jax.tree.map(
            lambda a: xp.repeat(a, _LANES, -1),
            (members["own"], {n: a for n, a in members.items() if n not in ("own", "x", "t")}),
        )
        x, t = (xp.swapaxes(members[name], -1, -2) for name in ("x", "t"))
        given = {name: each[name] for name in ("turn", "span", "tolerance")} | {
            "x": x.reshape(model.size, -1) * (1 - each["kick"][None] * draws[4:]),
            "t": t.reshape(-1) * float(model.forced),
            "h": 1e-4 * each["turn"],
            "first": each["warm"] + 4 * draws[0] * each["turn"],
            "dither": draws[1],
            "cap": xp.where(each["active"], each["cap"], 0),
            **({"stream": draws[2:4] * WORD} if model.noisy else {}),
        }
        given = {name: value.astype(model.dtype) for name, value in given.items()}
        keep = ["x", "t", "elapsed", "h"]
        inputs = Inputs(self.shared, own)
        ends, table = engine.run(self.program, inputs, given, 1 + blocks, keep, lambda _: None)
        ends = {
            n: xp.swapaxes(a.reshape(*a.shape[:-1], -1, _LANES), -1, -2) for n, a in ends.items()
        }
        return ends, xp.asarray(table).reshape(*table.shape[:-1], -1, _LANES)

    def states(self) -> Any:
        """Some states from all over the first member's attractor (states × variables)."""
        turn = self.members["turn"]
        return self._run(self.members | {"span": turn}, 0, engines.PORTABLE)[0]["x"][..., 0].T

    def _trial(self, engine: engines.Engine) -> np.ndarray:
        """The means over one short window. Rounding may change the steps, but hardly those."""
        first = np.argmax(self.members["active"])
        members = jax.tree.map(lambda a: a[..., first : first + 1], self.members)
        short, model = members["turn"] / 4, self.program.model
        tolerance = 1e-4 if model.noisy else 1e-9 if model.dtype == np.float64 else 1e-5
        members |= {"turn": short / 4, "warm": short, "tolerance": np.full_like(short, tolerance)}
        windows = Windows.of(self._run(members | {"span": short}, 0, engine)[1][:, :, 0])
        return np.where(windows.finished, windows.mean[0], np.nan)

    def measure(self, time: float | None, precision: float, rounds: int, turns: int) -> Members:
        """Each member's `value`, `stderr`, `spread`, `time` and `status`, along the last axis.

        Unless a `time` is given, the first round's windows last for so many `turns`.
        """
        members, xp = self.members, namespace(self.members["turn"])
        turn = members["turn"]
        engine: engines.Engine = engines.PORTABLE
        if xp is np and members["active"].any():
            engine = engines.choose(None, self.program, self._trial)
        if engine.name == "native":
            members = members | {"cap": np.full_like(turn, _NATIVE_STIFF_STEPS)}
        span = turns * turn if time is None else xp.maximum(time / (_LANES * _BLOCKS), 8 * turn)
        blank = xp.full((self.program.count, len(turn)), xp.nan, turn.dtype)
        members = members | {
            **dict.fromkeys(["value", "stderr", "spread"], blank),
            **dict.fromkeys(["status", "round"], xp.zeros(len(turn), np.int32)),
            "time": blank[0],
            "span": span,
            "pending": members["active"],
        }
        aim = precision if time is None else np.inf
        with np.errstate(all="ignore"):  # Failed members carry NaNs along.
            return repeat(members, "pending", functools.partial(self._round, engine, aim, rounds))

    def _round(self, engine: engines.Engine, aim: float, rounds: int, members: Members) -> Members:
        xp, span = namespace(members["turn"]), members["span"]
        ends, table = self._run(members, _BLOCKS, engine)
        means, low, high, finished = Windows.of(table[1:])  # blocks × values × members × lanes
        value, spread = means.mean((0, 3)), (high.max((0, 3)) - low.min((0, 3))) / 4
        share = 0.001 if self.program.model.noisy else 10 * members["tolerance"][None]
        numerical = share * spread + 10 * float(np.finfo(span.dtype).eps) * abs(value)
        between = means.mean(0).std(-1, ddof=1)
        within = xp.sqrt((xp.diff(means, axis=0) ** 2).mean((0, 3)) / 2)
        drifts = means[-1] - means[0]
        drift = abs(drifts.mean(-1))
        drift = xp.where(drift > 5 * drifts.std(-1, ddof=1) / _LANES**0.5, drift, 0)
        # Widened so that ±1.96 of it is Student's 95% interval.
        scatter = between / _LANES**0.5 * (1 + 1.3 / (_LANES - 1))
        stderr = xp.sqrt(scatter**2 + drift**2 + numerical**2)
        # Lanes that differ far more than their own windows have seen only parts of the attractor.
        apart = xp.where(between > 1.5 * within, between, 0)
        scale = xp.maximum(spread, 1e-3 * abs(value))
        unsettled = (xp.maximum(drift, apart) > 0.01 * scale).any(0) & ~members["resting"]
        status = xp.where(unsettled, Status.code("unsettled"), Status.code("ok"))
        status = xp.where(finished.all((0, 2)), status, Status.code("stiff"))
        status = xp.where(xp.isnan(ends["h"]).any(0), Status.code("diverged"), status)
        sound = (status == Status.code("ok")) | (status == Status.code("unsettled"))
        again = (unsettled | (scatter / aim > scale).any(0)) & ~members["resting"]
        return members | {
            "x": ends["x"],
            "t": ends["t"] + ends["elapsed"],
            "value": xp.where(sound[None], value, xp.nan),
            "stderr": xp.where(sound[None], stderr, xp.nan),
            "spread": spread,
            "time": xp.where(sound, _LANES * _BLOCKS * span, xp.nan),
            "status": status.astype(np.int32),
            "pending": again & sound & (members["round"] + 1 < rounds),
            "round": members["round"] + 1,
            "seed": members["seed"] + np.uint32(1),
            "warm": xp.where(unsettled, 4 * span, 0),
            "span": 4 * span,
        }
