"""A model in SBML, level 2 or 3, as a `Flow`."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxinfer.dynamics import Event, Flow
from jaxinfer.dynamics.precision import working_precision
from jaxinfer.extras import require
from jaxinfer.io.models import mathml
from jaxinfer.io.models.mathml import TIME, Formula, Lookup, number

Formulas = dict[str, Formula]


def _name(symbol: str) -> Formula:
    return Formula("name", (symbol,))


def _of(operation: str, *parts: Formula) -> Formula:
    return Formula(operation, parts)


def _lookup(known: Mapping[str, Any], formulas: Formulas) -> Lookup:
    """Gives the value of a symbol: a `known` one, or one that follows from those by its formula."""
    values, begun = dict(known), set()

    def lookup(symbol: str) -> Any:
        if symbol not in values:
            if symbol not in formulas or symbol in begun:
                raise ValueError(f"{symbol!r} has no value, or is defined by itself")
            begun.add(symbol)
            values[symbol] = mathml.real(formulas[symbol], lookup)
        return values[symbol]

    return lookup


@dataclass(frozen=True, eq=False)
class _Equations:
    """`states` are the symbols of the variables, and `formulas` define all that is no parameter."""

    states: tuple[str, ...]
    formulas: Formulas

    def _lookup(self, t: Any, x: Any, p: Mapping[str, Any]) -> Lookup:
        return _lookup({**p, TIME: t, **dict(zip(self.states, x, strict=True))}, self.formulas)

    def vector(self, formulas: list[Formula], t: Any, x: Any, p: Mapping[str, Any]) -> Any:
        lookup = self._lookup(t, x, p)
        return jnp.stack([mathml.real(formula, lookup) for formula in formulas])

    def margin(self, trigger: Formula, t: Any, x: Any, p: Mapping[str, Any]) -> Any:
        return mathml.margin(trigger, self._lookup(t, x, p))


def read_model(path: Any) -> Flow:
    """The flow of an SBML file. It needs the extra `sbml`.

    Its variables are the species and other quantities that change, and its parameters are the
    constants, all under the file's ids. A reaction's own parameter is named "reaction.parameter".

    Raises:
        ValueError: The file is not valid SBML, or uses a feature that the message names.
    """
    sbml, path = require("libsbml", "sbml", "reading SBML"), Path(path).expanduser()
    if not path.is_file():
        raise FileNotFoundError(f"there is no file {path}")
    document = sbml.readSBMLFromFile(str(path))
    try:
        with working_precision(None):
            return _Reader(sbml, _model(sbml, document)).flow()
    except ValueError as error:
        raise ValueError(f"{path.name}: {error}") from None


def _model(sbml: Any, document: Any) -> Any:
    for error in map(document.getError, range(document.getNumErrors())):
        if error.getSeverity() >= sbml.LIBSBML_SEV_ERROR:
            raise ValueError(f"line {error.getLine()} is not valid SBML: {error.getShortMessage()}")
    if (model := document.getModel()) is None or document.getLevel() < 2:
        raise ValueError("it holds no model of SBML level 2 or 3")
    packages = [document.getPlugin(i).getPackageName() for i in range(document.getNumPlugins())]
    events = list(model.getListOfEvents())
    features = {
        **{
            f"the package {name}": name
            in ("comp", "fbc", "qual", "multi", "spatial", "distrib", "arrays")
            for name in packages
        },
        "an algebraic rule": any(rule.isAlgebraic() for rule in model.getListOfRules()),
        "a fast reaction": any(reaction.getFast() for reaction in model.getListOfReactions()),
        "an event with a delay": any(event.isSetDelay() for event in events),
        "an event with a priority": any(event.isSetPriority() for event in events),
    }
    if refused := [name for name, used in features.items() if used]:
        raise ValueError(f"{refused[0]} is not supported")
    return model


class _Reader:
    """Gathers a model's formulas.

    A species' id stands for its concentration, unless it has only substance units. If its
    compartment can change, the state holds its amount instead, as the variable "id (amount)".
    """

    def __init__(self, sbml: Any, model: Any) -> None:
        self.model, functions = model, {f.getId(): f for f in model.getListOfFunctionDefinitions()}
        self.parse = lambda node, names=None: mathml.parse(sbml, node, names or {}, functions)
        rules = [rule for rule in model.getListOfRules() if rule.isSetMath()]
        self.formulas = {
            r.getVariable(): self.parse(r.getMath()) for r in rules if r.isAssignment()
        }
        self.rates = {r.getVariable(): self.parse(r.getMath()) for r in rules if r.isRate()}
        self.resets = [
            (
                self.parse(event.getTrigger().getMath()),
                event.getTrigger().getInitialValue(),
                self._assignments(event.getListOfEventAssignments(), "getVariable"),
            )
            for event in model.getListOfEvents()
            if event.isSetTrigger() and event.getTrigger().isSetMath()
        ]
        self.assigned = self._assignments(model.getListOfInitialAssignments(), "getSymbol")
        self.changing = {
            *self.formulas,
            *self.rates,
            *(name for *_, new in self.resets for name in new),
        }
        self.starts = {
            p.getId(): number(p.getValue()) for p in model.getListOfParameters() if p.isSetValue()
        }
        self.starts |= {
            c.getId(): number(c.getSize() if c.isSetSize() else 1)
            for c in model.getListOfCompartments()
        }
        made = self._reactions()
        for species in model.getListOfSpecies():
            self._species(species, made.get(species.getId()))

    def _assignments(self, items: Any, target: str) -> Formulas:
        return {getattr(a, target)(): self.parse(a.getMath()) for a in items if a.isSetMath()}

    def _reactions(self) -> dict[str, list[Formula]]:
        """For each species, the rates at which reactions make its amount."""
        made: dict[str, list[Formula]] = {}
        for reaction in self.model.getListOfReactions():
            name, law = reaction.getId(), reaction.getKineticLaw()
            if law is None:
                raise ValueError(f"the reaction {name!r} has no kinetic law")
            own = {
                p.getId(): p.getValue()
                for p in (*law.getListOfParameters(), *law.getListOfLocalParameters())
            }
            self.starts |= {f"{name}.{p}": number(value) for p, value in own.items()}
            self.formulas[name] = self.parse(law.getMath(), {p: _name(f"{name}.{p}") for p in own})
            for sign, side in [
                (-1, reaction.getListOfReactants()),
                (1, reaction.getListOfProducts()),
            ]:
                for part in side:
                    count = number(np.nan_to_num(part.getStoichiometry(), nan=1))
                    if part.isSetStoichiometryMath():
                        count = self.parse(part.getStoichiometryMath().getMath())
                    elif part.isSetId() and self.model.getLevel() > 2:
                        self.starts[part.getId()], count = count, _name(part.getId())
                    made.setdefault(part.getSpecies(), []).append(
                        _of("times", number(sign), count, _name(name))
                    )
        return made

    def _species(self, species: Any, made: list[Formula] | None) -> None:
        name, place = species.getId(), species.getCompartment()
        pointlike = self.model.getCompartment(place).getSpatialDimensionsAsDouble() == 0
        size = number(1) if species.getHasOnlySubstanceUnits() or pointlike else _name(place)
        if species.isSetInitialAmount():
            self.starts[name] = _of("divide", number(species.getInitialAmount()), size)
        elif species.isSetInitialConcentration():
            given = number(species.getInitialConcentration())
            self.starts[name] = (
                given if size.operation == "name" else _of("times", given, _name(place))
            )
        if name in self.formulas or name in self.rates:
            return
        factor = species.getConversionFactor() or self.model.getConversionFactor()
        reacts = made and not (species.getBoundaryCondition() or species.getConstant())
        rate = _of(
            "times",
            _of("plus", *(made or [] if reacts else [])),
            _name(factor) if factor else number(1),
        )
        if size.operation == "name" and place in self.changing:
            amount = f"{name} (amount)"
            self.starts[amount], self.rates[amount] = _of("times", _name(name), size), rate
            self.starts[name] = self.assigned.pop(name, self.starts.get(name, _name(name)))
            self.formulas[name] = _of("divide", _name(amount), size)
            for *_, new in self.resets:
                if name in new:
                    new[amount] = _of("times", new.pop(name), size)
        elif reacts:
            self.rates[name] = _of("divide", rate, size)

    def flow(self) -> Flow:
        for *_, new in self.resets:
            self.rates |= {name: number(0) for name in new if name not in self.rates}
        if not self.rates:
            raise ValueError("a model without reactions, rate rules or events is not supported")
        # The concentration behind an amount starts from its own value, not from that amount.
        ruled = {
            name: f for name, f in self.formulas.items() if f"{name} (amount)" not in self.rates
        }
        start = _lookup({TIME: 0.0}, self.starts | self.assigned | ruled)
        constants = [
            n
            for n in {**self.starts, **self.assigned}
            if n not in self.rates and n not in self.formulas
        ]
        # A constant that is assigned from other constants follows them when they are changed.
        derived = {
            n: f
            for n, f in self.assigned.items()
            if n in constants and f.symbols() and f.symbols() <= set(constants)
        }
        params = {name: float(start(name)) for name in constants if name not in derived}
        equations = _Equations(tuple(self.rates), self.formulas | derived)
        x0, events = np.array([float(start(name)) for name in self.rates]), []
        for trigger, held_before, new in self.resets:
            when = functools.partial(equations.margin, trigger)
            then = functools.partial(equations.vector, [new.get(n, _name(n)) for n in self.rates])
            events.append(Event(when, then))
            if not held_before and mathml.real(trigger, start):
                x0 = np.asarray(then(0.0, x0, params))
        field = functools.partial(equations.vector, list(self.rates.values()))
        return Flow(field, x0, params, names=equations.states, events=events)
