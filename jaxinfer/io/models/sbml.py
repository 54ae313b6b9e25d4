"""A model in SBML, level 2 or 3, as a `Flow`."""

import functools
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxinfer.dynamics import Event, Flow, Trajectory
from jaxinfer.dynamics.precision import working_precision
from jaxinfer.extras import require
from jaxinfer.integrate.steppers.switching import CHATTER
from jaxinfer.io.models import mathml
from jaxinfer.io.models.grouping import GroupedValues
from jaxinfer.io.models.mathml import START, TIME, Formula, Values, number, rate_of

Formulas = dict[str, Formula]
_NOTHING = "(nothing)"  # The variable of a model that has only rules, or only constants.
_LARGE = 24  # Variables, from which formulas run as fast in arrays as one by one.
_PACKAGES = "comp", "fbc", "qual", "multi", "spatial", "distrib", "arrays"  # They change dynamics.


def _name(symbol: str) -> Formula:
    return Formula("name", (symbol,))


def _of(operation: str, *parts: Formula) -> Formula:
    return Formula(operation, parts)


def symbols_read(some: Iterable[Formula], formulas: Formulas) -> set[str]:
    """The symbols in `some`, and in the `formulas` of those, at any depth."""
    found, waiting = set[str](), list(some)
    while waiting:
        found |= (new := waiting.pop().symbols() - found)
        waiting += [formulas[name] for name in new if name in formulas]
    return found


@dataclass(frozen=True, eq=False)
class Equations:
    """`states` are the symbols of the variables, and `formulas` define all that is no parameter."""

    states: tuple[str, ...]
    formulas: Formulas

    def __call__(self, t: Any, x: Any, p: Mapping[str, Any]) -> Any:
        return self.vector([_name(rate_of(name)) for name in self.states], t, x, p)

    def values(self, t: Any, x: Any, p: Mapping[str, Any]) -> Values:
        return Values({**p, TIME: t, **dict(zip(self.states, x, strict=True))}, self.formulas)

    def vector(self, formulas: list[Formula], t: Any, x: Any, p: Mapping[str, Any]) -> Any:
        if len(self.states) < _LARGE:
            return self.values(t, x, p).vector(formulas)
        return GroupedValues({**p, TIME: t}, self.formulas, self.states, x).vector(formulas)

    def guard(self, trigger: Formula, t: Any, x: Any, p: Mapping[str, Any]) -> Any:
        """It jumps with the trigger, whose comparisons are located as any switch is."""
        return jnp.where(self.values(t, x, p).true(trigger), 1.0, -1.0)


class _Reset(NamedTuple):
    """An event of the file."""

    trigger: Formula
    held_before: bool  # Whether its trigger counts as true before time zero.
    persistent: bool
    early: bool  # Whether it takes its values from the time of its trigger.
    new: Formulas


def _start(
    flow: Flow, starts: list[Formula], held_before: list[bool], t: Any, x: Any, p: Any
) -> Any:
    """The initial values, after the events that fire at time zero and those that they set off."""
    system = flow.with_values(p)
    x = system.field.function.vector(starts, t, x, p)  # type: ignore[attr-defined]
    if all(held_before):
        return x

    def fire(_: Any, now: tuple[Any, Any]) -> tuple[Any, Any]:
        x, held = now
        holds = system.guards(t, x) > 0
        return system.reset(t, x, holds & ~held), holds

    x, held = jax.lax.fori_loop(0, CHATTER, fire, (x, np.array(held_before)))
    return jnp.where(jnp.any((system.guards(t, x) > 0) & ~held), jnp.nan, x)  # They never end.


def read_model(path: Any, values: Mapping[str, float] | None = None) -> Flow:
    """The flow of an SBML file. It needs the extra `sbml`.

    Its variables are the species and other quantities that change, and its parameters are the
    constants, all under the file's ids. A reaction's own parameter is named "reaction.parameter".
    Its `x0` follows the parameters that the file's initial values read, until you give another.

    Args:
        values: Numbers in place of the file's, by id. Initial assignments follow them. A constant
            that only such assignments read is no parameter of the flow, and is changed here.

    Raises:
        ValueError: The file is not valid SBML, or uses a feature that the message names.
    """
    with opened(path) as reader:
        return reader.flow(values or {})


@contextmanager
def opened(path: Any) -> Iterator["Reader"]:
    """The formulas of a file. Errors within this name the file."""
    sbml, path = require("libsbml", "sbml", "reading SBML"), Path(path).expanduser()
    if not path.is_file():
        raise FileNotFoundError(f"there is no file {path}")
    document = sbml.readSBMLFromFile(str(path))
    try:
        with working_precision(None):
            yield Reader(sbml, _model(sbml, document))
    except ValueError as error:
        raise ValueError(f"{path.name}: {error}") from None


def quantities(system: Flow, run: Trajectory) -> dict[str, np.ndarray]:
    """Along a run of a flow from `read_model`, all that its file defines, by id.

    These are the variables, the parameters, the results of rules and the reactions' rates.
    """
    if not isinstance(equations := getattr(system.field, "function", None), Equations):
        raise TypeError("quantities needs a flow that read_model has made")
    with working_precision(np.float64):
        params = system.params | {name: a[:, None] for name, a in (run.over or {}).items()}
        values = equations.values(run.t * 1.0, np.moveaxis(run.x, -1, 0), params)
        names = [n for n in (*system.names, *system.params, *equations.formulas) if n[0] != "("]
        return {
            n: np.array(np.broadcast_to(values.real(_name(n)), run.x.shape[:-1])) for n in names
        }


def _model(sbml: Any, document: Any) -> Any:
    for error in map(document.getError, range(document.getNumErrors())):
        if error.getSeverity() >= sbml.LIBSBML_SEV_ERROR and error.getPackage() not in _PACKAGES:
            raise ValueError(f"line {error.getLine()} is not valid SBML: {error.getShortMessage()}")
    if (model := document.getModel()) is None or document.getLevel() < 2:
        raise ValueError("it holds no model of SBML level 2 or 3")
    # A package that is only declared, or only offers ports, leaves the model as it is.
    parts = [e for e in model.getListOfAllElements() if e.getTypeCode() != sbml.SBML_LIST_OF]
    packages = {e.getPackageName() for e in parts if e.getElementName() != "port"}
    events = list(model.getListOfEvents())
    features = {
        **{f"the package {name}": name in packages for name in _PACKAGES},
        "an algebraic rule": any(rule.isAlgebraic() for rule in model.getListOfRules()),
        "a fast reaction": any(reaction.getFast() for reaction in model.getListOfReactions()),
        "an event with a delay": any(event.isSetDelay() for event in events),
        "an event with a priority": len(events) > 1 and any(e.isSetPriority() for e in events),
    }
    if refused := [name for name, used in features.items() if used]:
        raise ValueError(f"{refused[0]} is not supported")
    return model


class Reader:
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
            _Reset(
                self.parse(event.getTrigger().getMath()),
                event.getTrigger().getInitialValue(),
                event.getTrigger().getPersistent(),
                event.getUseValuesFromTriggerTime(),
                self._assignments(event.getListOfEventAssignments(), "getVariable"),
            )
            for event in events
        ]
        self.assigned = self._assignments(model.getListOfInitialAssignments(), "getSymbol")
        self.changing = {*self.formulas, *self.rates, *(n for r in self.resets for n in r.new)}
        named = {*self.changing, *self.assigned}
        self.starts: Formulas = {}
        self.declared = set[str]()  # The parameters, with a value or not.
        self._declare({p.getId(): p for p in model.getListOfParameters()})
        self.starts |= {
            c.getId(): number(c.getSize() if c.isSetSize() else 1)
            for c in model.getListOfCompartments()
        }
        made = self._reactions()
        places = {species.getCompartment() for species in model.getListOfSpecies()}
        for kind, names, find in [
            ("species", made, model.getSpecies),
            ("compartment", places, model.getCompartment),
            ("quantity", named, model.getElementBySId),
        ]:
            if unknown := sorted(name for name in names if find(name) is None):
                raise ValueError(f"the {kind} {unknown[0]!r} is used but not declared")
        for species in model.getListOfSpecies():
            self._species(species, made.get(species.getId()))

    def _declare(self, parameters: dict[str, Any]) -> None:
        self.starts |= {n: number(p.getValue()) for n, p in parameters.items() if p.isSetValue()}
        self.declared |= parameters.keys()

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
                p.getId(): p for p in (*law.getListOfParameters(), *law.getListOfLocalParameters())
            }
            self._declare({f"{name}.{p}": parameter for p, parameter in own.items()})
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
                    plain = count.operation == "number"
                    factors = [number(sign * count.parts[0])] if plain else [number(sign), count]
                    made.setdefault(part.getSpecies(), []).append(
                        _of("times", *factors, _name(name))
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

    def flow(self, values: Mapping[str, float], kept: Collection[str] = ()) -> Flow:
        """The constants in `kept` are parameters even if only initial assignments read them."""
        for name, value in values.items():
            if name not in (
                known := {*self.starts, *self.assigned, *self.declared} - {*self.formulas}
            ):
                raise ValueError(f"values names {name!r}, but the model has {sorted(known)}")
            self.assigned[name] = number(float(value))
        for *_, new in self.resets:
            self.rates |= {name: number(0) for name in new if name not in self.rates}
        if not self.rates:
            self.rates[_NOTHING] = self.starts[_NOTHING] = number(0)
        self.formulas |= self._rates_of()
        constants = [
            n for n in self.starts | self.assigned if n not in self.rates and n not in self.formulas
        ]
        formulas = self.formulas | self._initial_values(constants)
        start = Values({}, {n: formulas[START + n] for n in constants} | formulas)
        # A constant that is assigned from other constants follows them when they are changed.
        fixed = set(constants)
        formulas |= {
            n: _name(START + n)
            for n in constants
            if symbols_read([_name(START + n)], formulas) & fixed
        }
        # Changing a constant that only the initial assignments read would leave most verbs unmoved.
        starts = [_name(START + name) for name in self.rates]
        moving = [
            *self.rates.values(),
            *(f for r in self.resets for f in (r.trigger, *r.new.values())),
        ]
        idle = symbols_read(starts, formulas) - symbols_read(moving, formulas) - {*kept}
        formulas |= {
            n: _name(START + n) for n in constants if n in idle and not self.model.getCompartment(n)
        }
        params = {n: float(start.real(_name(n))) for n in constants if n not in formulas}
        equations = Equations(tuple(self.rates), formulas)
        events = [self._event(reset, equations) for reset in self.resets]
        x0 = [float(start.real(formula)) for formula in starts]
        flow = Flow(equations, x0, params, names=equations.states, events=events)
        held_before = [reset.held_before for reset in self.resets]
        if all(held_before) and not symbols_read(starts, formulas) & params.keys():
            return flow
        return flow.starting_from(functools.partial(_start, flow, starts, held_before))

    def _initial_values(self, constants: list[str]) -> Formulas:
        """That of every symbol, in terms of the others' and of the `constants`."""
        # The concentration behind an amount starts from its own value, not from that amount.
        ruled = {n: f for n, f in self.formulas.items() if f"{n} (amount)" not in self.rates}
        formulas = self.starts | self.assigned | ruled
        names = {n: _name(START + n) for n in {*formulas, *self.rates} - {*constants}}
        names[TIME] = number(0)
        return {START + n: mathml.substituted(f, names) for n, f in formulas.items()}

    def _event(self, reset: _Reset, equations: Equations) -> Event:
        others = {name for other in self.resets if other is not reset for name in other.new}
        if not reset.persistent and symbols_read([reset.trigger], self.formulas) & others:
            raise ValueError("an event that another event can cancel is not supported")
        drifting = {TIME, *(name for name, rate in self.rates.items() if rate != number(0))}
        mathml.check_trigger(reset.trigger, self.formulas, drifting)
        return Event(
            functools.partial(equations.guard, reset.trigger),
            functools.partial(equations.vector, [reset.new.get(n, _name(n)) for n in self.rates]),
            tuple(map(equations.states.index, reset.new)) if reset.early else None,
        )
