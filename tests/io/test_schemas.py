"""The stored names stay as they are, whatever becomes of the classes."""

import dataclasses
import json
import zipfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxinfer as ji
from jaxinfer.dynamics.parameters import ParameterVector
from jaxinfer.io.results import archive, schemas
from jaxinfer.io.results.schemas import SCHEMAS, Schema
from tests.io.results import REST, X, example

HERE = Path(__file__).parent
# Release 0.2 wrote both. The second has the kinds that the first lacks.
FILES = [HERE / "format-1.npz", HERE / "rest-of-format-1.npz"]


def plain_instances():
    """One that its constructor made, of each class that does not declare its attributes."""
    targets = ji.targets
    data = targets.Data([0.1, 0.3, 0.2], [1, 2, 3])
    kernels = example("posterior")._total.kernels
    layout = ParameterVector(ji.systems.logistic(), ["r"])
    return [
        *(data, data.data, kernels, layout, 2 * targets.Period(2), targets.Regime("chaotic")),
        *(targets.Statistic(np.max, 1), targets.Function(np.max, 1), targets.Mean("x", 1)),
        *(targets.Amplitude("x", 1), targets.Threshold("x", above=1), targets.Dimension(1)),
        *(targets.Exponents([1]), targets.AtLeast([1]), targets.Largest()),
        targets.Bifurcation("hopf", {"r": (0, 1)}),
    ]


def attributes(cls, instances):
    if issubclass(cls, tuple):
        return set(cls._fields)
    if dataclasses.is_dataclass(cls):
        return {field.name for field in dataclasses.fields(cls)}
    (instance,) = (one for one in instances if type(one) is cls)
    return set(vars(instance))


def test_each_schema_covers_its_class():
    instances = plain_instances()
    for kind, schema in SCHEMAS.items():
        cls = schema.cls
        assert (cls.__module__, cls.__qualname__) == schema.place, f"{kind} has moved"
        if schema.take is None:
            own, stored = attributes(cls, instances), set(schema.attributes.values())
            assert own <= stored | set(schema.derived.split()), f"{kind} has gained an attribute"
            assert all(hasattr(cls, name) for name in stored - own), f"{kind} has lost one"
            optional = (schema.attributes[n] for n in schema.attributes.keys() - schema.required)
            defaults = cls._field_defaults if issubclass(cls, tuple) else dir(cls)
            assert set(optional) <= set(defaults), f"an optional field of {kind} needs a default"


def assert_holds(new, old, new_arrays, old_arrays):
    """Everything in the description `old` is in `new`, which may have gained fields."""
    if isinstance(old, dict) and "array" in old:
        assert_array_equal(new_arrays[new["array"]], old_arrays[old["array"]], strict=True)
    elif isinstance(old, dict) and "names" in old.get("fields", ()) and "codes" in old["fields"]:
        assert set(old["fields"]["names"]["tuple"]) <= set(new["fields"]["names"]["tuple"])
    elif isinstance(old, dict) and "dict" in old:  # xarray orders its dimensions anew
        both = ({f"at {key}": value for key, value in one["dict"]} for one in (new, old))
        assert_holds(*both, new_arrays, old_arrays)
    elif isinstance(old, dict) and "kind" in old:
        assert new["kind"] == old["kind"]
        for name in old["fields"].keys() - SCHEMAS[old["kind"]].retired.split():
            assert_holds(new["fields"][name], old["fields"][name], new_arrays, old_arrays)
    elif isinstance(old, dict):
        for name in old:
            assert_holds(new[name], old[name], new_arrays, old_arrays)
    elif isinstance(old, list):
        for pair in zip(new, old, strict=True):
            assert_holds(*pair, new_arrays, old_arrays)
    else:
        assert new == old


def test_old_files_open_whole(tmp_path):
    ji.io.save(ji.load(FILES[0]), tmp_path / "again.npz")
    (new, new_arrays), (old, old_arrays) = map(archive.read, (tmp_path / "again.npz", FILES[0]))
    assert_holds(new["result"], old["result"], new_arrays, old_arrays)


def test_the_rarer_kinds_of_an_old_file_still_work():
    old = ji.load(FILES[1])
    assert isinstance(old["extended"], ji.filters.Extended)
    assert old["sum"].terms == ["1", "sin(x1)", "cos(x1)", "bump(0)*u"]
    for name, shift in [("sum", 0), ("listed", 0), ("mixed", 300), ("midpoint", 0)]:
        assert old[name].update([REST + shift]).samples > old[name].samples + len(REST) - 20
    assert_allclose(old["varying"](0, [0.5]), example("posterior").system(0, [0.5]))
    assert_array_equal(old["recording"].x[:, 0], X[:20])
    assert old["excluded"] == (1.0, 2.0, "flat")
    assert 0.1 < old["bands"].mean.item() < 0.5
    assert old["robustness"].target == 1
    assert old["sensitivity"].labels == ("r",)
    targets = old["design"].judge.targets
    names = "Data Period Statistic Mean Amplitude Function Regime AtLeast Largest Dimension"
    assert [type(target).__name__ for target in targets] == names.split()
    assert (targets[1].low, targets[6].name, targets[-1].weight) == (1.98, "chaotic", 3)


class Moved(NamedTuple):
    begin: float
    end: float
    why: str
    more: int = 7


def test_a_class_can_move_and_rename_and_gain_attributes(tmp_path, monkeypatch):
    schema = Schema(f"{__name__}:Moved", "start=begin end reason=why more?")
    monkeypatch.setitem(SCHEMAS, "Excluded", schema)
    monkeypatch.setitem(schemas._KINDS, schema.place, "Excluded")
    moved = ji.load(FILES[1])["excluded"]
    assert moved == Moved(1.0, 2.0, "flat", 7)
    ji.io.save(moved, tmp_path / "a.npz")
    stored = archive.read(tmp_path / "a.npz")[0]["result"]
    assert stored["fields"] == {"start": 1.0, "end": 2.0, "reason": "flat", "more": 7}


@pytest.mark.parametrize("fields", [{"t": 0}, {"t": 0, "x": 0, "names": [], "other": 0}])
def test_missing_and_unknown_fields_are_refused(tmp_path, fields):
    result = {"kind": "Trajectory", "fields": fields}
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as file:
        file.writestr("jaxinfer.json", json.dumps({"format": 1, "result": result, "code": {}}))
    with pytest.raises(ValueError, match="from a newer jaxinfer .a Trajectory has the fields"):
        ji.load(tmp_path / "a.npz")
