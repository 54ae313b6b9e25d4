"""The formulas of a large model, evaluated as one array for all that have the same form.

A trace then grows with the number of forms, such as the kinds of rate law, and not with that of the
reactions. So does the time to differentiate, translate and compile it.
"""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from jaxinfer.io.models import mathml
from jaxinfer.io.models.mathml import TIME, Calls, Formula, Values, each, finished, number

Column = Float[Array, "formulas"]
_STATE = "(state)"
_SHORT_SUM = 4  # The most terms that are added one by one. Longer sums are rows of a matrix.


class _Rank(NamedTuple):
    """Symbols of one rank do not read each other, so they can share an array.

    What is constant never shares one with what moves. It would get a derivative of zero, whose
    product with an infinite slope is NaN, and its comparisons would count as switches.
    """

    depth: int
    follows: frozenset[str]  # The time, the state, both or neither.


_CONSTANT = _Rank(0, frozenset())


class GroupedValues(Values):
    """The `Values` at one state `x`, whose entries are those of the symbols `states`."""

    def __init__(
        self,
        known: Mapping[str, ArrayLike],
        formulas: Mapping[str, Formula],
        states: Sequence[str],
        x: Float[ArrayLike, "variables"],
    ) -> None:
        super().__init__(known, formulas)
        self._ranks = dict.fromkeys(states, _Rank(0, frozenset([_STATE])))
        self._ranks[TIME] = _Rank(0, frozenset([TIME]))
        self._arrays: list[tuple[Sequence[str], Column]] = []
        self._places: dict[str, tuple[int, int]] = {}  # A symbol's array, and its entry there.
        self._keep(states, mathml.as_real(x))

    def vector(self, formulas: Sequence[Formula]) -> Column:
        waiting: dict[_Rank, list[str]] = defaultdict(list)
        for formula in formulas:
            finished(self._rank(formula, waiting))
        for _, symbols in sorted(waiting.items(), key=lambda item: item[0].depth):
            self._keep(symbols, self._column([self._unused[symbol] for symbol in symbols]))
        return self._column(formulas)

    def _keep(self, symbols: Sequence[str], array: Column) -> None:
        self._places |= {symbol: (len(self._arrays), i) for i, symbol in enumerate(symbols)}
        self._arrays.append((symbols, array))

    def _rank(self, formula: Formula, waiting: dict[_Rank, list[str]]) -> Calls:
        """That of a formula. The defined symbols that it needs join those that are `waiting`."""
        ranks = []
        for symbol in sorted(formula.symbols()):
            if symbol not in self._ranks:
                self._ranks[symbol] = _CONSTANT  # It also ends a circle, which `Values` reports.
                if symbol in self._unused and symbol not in self._known:
                    self._ranks[symbol] = rank = yield self._rank(self._unused[symbol], waiting)
                    waiting[rank].append(symbol)
            ranks.append(self._ranks[symbol])
        depth = max((rank.depth for rank in ranks), default=0)
        return _Rank(depth + 1, frozenset().union(*(rank.follows for rank in ranks)))

    def _form(self, formula: Formula) -> Hashable:
        """What is left of a formula without its names, and without most of its numbers."""
        form, waiting = list[Hashable](), [formula]
        while waiting:
            operation, parts = part = waiting.pop()
            if operation == "number":  # A kernel has to see a written zero.
                form.append(parts[0] == 0)
            elif operation == "name" or _is_long_sum(part):
                follows = frozenset().union(*(self._ranks[s].follows for s in part.symbols()))
                form.append((operation, follows, len(parts).bit_length()))
            else:
                form.append((operation, len(parts), mathml.whole_power(part)))
                waiting += parts
        return tuple(form)

    def _column(self, formulas: Sequence[Formula]) -> Column:
        """The values of formulas of any forms."""
        groups: dict[Hashable, list[int]] = defaultdict(list)
        for place, formula in enumerate(formulas):
            groups[self._form(formula)].append(place)
        pieces = []
        for group in groups.values():
            value = finished(self._alike([formulas[place] for place in group]))
            pieces.append(jnp.broadcast_to(mathml.as_real(value), len(group)))
        return _taken(pieces, np.argsort(np.concatenate(list(groups.values()))))

    def _alike(self, formulas: Sequence[Formula]) -> Calls:
        """The values of formulas of one form, or just one if they are the same."""
        first = formulas[0]
        if first.operation in ("number", "name"):
            return (
                self._gathered(formulas) if len(set(formulas)) > 1 else (yield self._value(first))
            )
        if _is_long_sum(first):  # Those of one form differ in length by less than a factor of two.
            length, zero = max(len(f.parts) for f in formulas), number(0)
            terms = [
                f.parts[i] if i < len(f.parts) else zero for i in range(length) for f in formulas
            ]
            return self._column(terms).reshape(length, -1).sum(0)
        columns = zip(*(formula.parts for formula in formulas), strict=True)
        return mathml.applied(first, (yield each(map(self._alike, columns))))

    def _gathered(self, leaves: Sequence[Formula]) -> Column:
        """The values of numbers or names, from the arrays that hold them or else one by one."""
        distinct = {leaf.parts[0]: leaf for leaf in leaves}
        held = [key for key in distinct if key not in self._places]
        pieces = [jnp.stack([self.real(distinct[key]) for key in held])] if held else []
        for index in sorted({self._places[key][0] for key in distinct if key in self._places}):
            symbols, array = self._arrays[index]
            held += symbols
            pieces.append(array)
        places = {key: place for place, key in enumerate(held)}
        return _taken(pieces, np.array([places[leaf.parts[0]] for leaf in leaves]))

    def _value(self, formula: Formula) -> Calls:
        if formula.operation == "name" and (place := self._places.get(formula.parts[0])):
            return jax.lax.index_in_dim(self._arrays[place[0]][1], place[1], keepdims=False)
        return (yield super()._value(formula))


def _is_long_sum(formula: Formula) -> bool:
    return formula.operation == "plus" and len(formula.parts) > _SHORT_SUM


def _taken(pieces: list[Column], places: np.ndarray) -> Column:
    """These entries of the pieces, joined end to end."""
    joined = jnp.concatenate(pieces) if len(pieces) > 1 else pieces[0]
    if np.array_equal(places, np.arange(len(joined))):
        return joined
    return joined.at[places.astype(np.int32)].get(wrap_negative_indices=False)
