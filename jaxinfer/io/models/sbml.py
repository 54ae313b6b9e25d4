"""A model in SBML, level 2 or 3, as a `Flow`."""

import functools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxinfer.dynamics import Event, Flow, Trajectory
from jaxinfer.dynamics.precision import working_precision
from jaxinfer.extras import require
from jaxinfer.io.models import mathml
from jaxinfer.io.models.mathml import TIME, Formula, Lookup, number, rate_of

Formulas = dict[str, Formula]
_NOTHING = "(nothing)"  # The variable of a model that has only rules, or only constants.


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


def _read(some: Iterable[Formula], formulas: Formulas) -> set[str]:
    """The symbols in `some`, and in the `formulas` of those, at any depth."""
    found, waiting = set[str](), list(some)
    while waiting:
        found |= (new := waiting.pop().symbols() - found)
        waiting += [formulas[name] for name in new if name in formulas]
    return found


@dataclass(frozen=True, eq=False)
class _Equations:
    """`states` are the symbols of the variables, and `formulas` define all that is no parameter."""

    states: tuple[str, ...]
    formulas: Formulas

    def __call__(self, t: Any, x: Any, p: Mapping[str, Any]) -> Any:
        return self.vector([_name(rate_of(name)) for name in self.states], t, x, p)

    def lookup(self, t: Any, x: Any, p: Mapping[str, Any]) -> Lookup:
        return _lookup({**p, TIME: t, **dict(zip(self.states, x, strict=True))}, self.formulas)

    def vector(self, formulas: list[Formula], t: Any, x: Any, p: Mapping[str, Any]) -> Any:
        lookup = self.lookup(t, x, p)
        return jnp.stack([mathml.real(formula, lookup) for formula in formulas])

    def margin(self, trigger: Formula, t: Any, x: Any, p: Mapping[str, Any]) -> Any:
        return mathml.margin(trigger, self.lookup(t, x, p))


def read_model(path: Any, values: Mapping[str, float] | None = None) -> Flow:
    """The flow of an SBML file. It needs the extra `sbml`.

    Its variables are the species and other quantities that change, and its parameters are the
    constants, all under the file's ids. A reaction's own parameter is named "reaction.parameter".

    Args:
        values: Numbers in place of the file's, by id. Initial assignments follow them. A constant
            that only such assignments read is no parameter of the flow, and is changed here.

    Raises:
        ValueError: The file is not valid SBML, or uses a feature that the message names.
    """
    sbml, path = require("libsbml", "sbml", "reading SBML"), Path(path).expanduser()
    if not path.is_file():
        raise FileNotFoundError(f"there is no file {path}")
    document = sbml.readSBMLFromFile(str(path))
    try:
        with working_precision(None):
            return _Reader(sbml, _model(sbml, document)).flow(values or {})
    except ValueError as error:
        raise ValueError(f"{path.name}: {error}") from None


def quantities(system: Flow, run: Trajectory) -> dict[str, np.ndarray]:
    """Along a run of a flow from `read_model`, all that its file defines, by id.

    These are the variables, the parameters, the results of rules and the reactions' rates.
    """
    if not isinstance(equations := getattr(system.field, "function", None), _Equations):
        raise TypeError("quantities needs a flow that read_model has made")
    with working_precision(np.float64):
        lookup = equations.lookup(run.t * 1.0, np.moveaxis(run.x, -1, 0), system.params)
        names = [n for n in (*system.names, *system.params, *equations.formulas) if n[0] != "("]
        return {name: np.array(np.broadcast_to(lookup(name), run.x.shape[:-1])) for name in names}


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
        "an event with a priority": len(events) > 1 and any(e.isSetPriority() for e in events),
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
        events = [
            e for e in model.getListOfEvents() if e.isSetTrigger() and e.getTrigger().isSetMath()
        ]
        self.resets = [
            (
                self.parse(event.getTrigger().getMath()),
                event.getTrigger().getInitialValue(),
                self._assignments(event.getListOfEventAssignments(), "getVariable"),
            )
            for event in events
        ]
        for event, (trigger, _, own) in zip(events, self.resets, strict=True):
            others = {name for *_, new in self.resets if new is not own for name in new}
            if not event.getTrigger().getPersistent() and trigger.symbols() & others:
                raise ValueError("an event that another event can cancel is not supported")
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
        for *_, new in self.resets:  # A compartment that jumps keeps the amounts in it.
            if name in self.rates and size.operation == "name" and place in new:
                new[name] = _of(
                    "divide", _of("times", new.get(name, _name(name)), size), new[place]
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

    def _rates_of(self) -> Formulas:
        """The rate of each variable, of each constant, and of a concentration from its amount."""
        fixed = [name for name in {**self.starts, **self.assigned} if name not in self.formulas]
        rates = {
            rate_of(n): rate for n, rate in (dict.fromkeys(fixed, number(0)) | self.rates).items()
        }
        for name, formula in self.formulas.items():
            if (amount := f"{name} (amount)") in self.rates:
                size = formula.parts[1]
                if (growth := rate_of(size.parts[0])) in rates:
                    thinning = _of("times", _name(name), _name(growth))
                    rates[rate_of(name)] = _of(
                        "divide", _of("minus", self.rates[amount], thinning), size
                    )
        return rates

    def flow(self, values: Mapping[str, float]) -> Flow:
        for name, value in values.items():
            if name not in (known := (self.starts | self.assigned).keys() - self.formulas.keys()):
                raise ValueError(f"values names {name!r}, but the model has {sorted(known)}")
            self.assigned[name] = number(float(value))
        for *_, new in self.resets:
            self.rates |= {name: number(0) for name in new if name not in self.rates}
        if not self.rates:
            self.rates[_NOTHING] = self.starts[_NOTHING] = number(0)
        self.formulas |= self._rates_of()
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
        # Changing a constant that only sets the initial state would silently change nothing.
        moving = [
            *self.rates.values(),
            *(f for t, _, new in self.resets for f in (t, *new.values())),
        ]
        initial = _read(map(_name, self.rates), self.assigned | ruled)
        for name in initial.intersection(constants) - _read(moving, self.formulas | derived):
            derived[name] = number(float(start(name)))
        params = {name: float(start(name)) for name in constants if name not in derived}
        equations = _Equations(tuple(self.rates), self.formulas | derived)
        x0, events = np.array([float(start(name)) for name in self.rates]), []
        for trigger, held_before, new in self.resets:
            when = functools.partial(equations.margin, trigger)
            then = functools.partial(equations.vector, [new.get(n, _name(n)) for n in self.rates])
            events.append(Event(when, then))
            if not held_before and mathml.real(trigger, start):
                x0 = np.asarray(then(0.0, x0, params))
        return Flow(equations, x0, params, names=equations.states, events=events)
