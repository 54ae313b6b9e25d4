"""`save` and `load`: results as named arrays with a versioned description, without pickle."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxinfer.dynamics import System
from jaxinfer.dynamics.inputs import at_first_samples
from jaxinfer.dynamics.precision import working_precision
from jaxinfer.dynamics.verbs import public_verb
from jaxinfer.inference.bases.basis import as_basis
from jaxinfer.io.results import archive, functions
from jaxinfer.io.results.codec import Encoder, decode

_BASES = ("basis", "known", "diffusion")
_OTHER_FORMATS = ".csv .tsv .txt .json .tex .xlsx .mat .npy .nc .h5 .edf .hea .py .png .pdf .svg"


def save(result: Any, path: str | PathLike[str]) -> None:
    """Write a result, a system or the dataset of a sweep to one file, such as "result.npz".

    An older file is replaced in a single step, so a write that fails leaves it as it was.
    """
    path = Path(path)
    if path.suffix.lower() in _OTHER_FORMATS.split():
        raise ValueError(
            f"a result is saved as .npz, not {path.suffix}. For other formats, start from "
            ".to_pandas() or .to_xarray()"
        )
    encoder = Encoder()
    tree = encoder.encode(result)
    description = {
        "result": tree,
        "code": {role: len(found) for role, found in encoder.code.items()},
        "probes": encoder.encode(_probes(result, encoder.code), "probes"),
    }
    archive.write(path, description, encoder.arrays)


@public_verb
def load(path: str | PathLike[str], **code: Any) -> Any:
    """Read what `save` wrote, or the store of a sweep. Loading runs nothing from the file.

    A file holds no Python code. Catalogue systems and built-in bases need none. A result made with
    your own functions loads without them too, and asks for them once a method has to call one.

    Args:
        path: The file, or a store's folder.
        **code: Arguments of the call that made the result: `system`, `basis`, `known`,
            `diffusion`, `observe`, `summary`, `target` or `solver`. Only their functions are used;
            every number comes from the file.

    Raises:
        ValueError: The file is cut short, damaged or of a newer format, or a system, a basis or a
            summary gives other values than the one that was saved.
    """
    path = Path(path).expanduser()
    if unknown := sorted(code.keys() - functions.ROLES.values()):
        raise TypeError(f"load takes {sorted(set(functions.ROLES.values()))}, not {unknown}")
    if "system" in code and not isinstance(code["system"], System):
        raise TypeError("system= takes a Flow or a Map: wrap a bare field as ji.Flow(field, x0)")
    if path.is_dir():
        from jaxinfer import sweeps

        return sweeps.load(path)
    if not path.exists():
        raise FileNotFoundError(f"there is no file {path}")
    description, arrays = archive.read(path)
    try:
        given = _given(code, description["code"])
        result = decode(description["result"], arrays, given)
        probes = decode(description["probes"], arrays, {})
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    except (LookupError, TypeError, AttributeError) as error:
        raise ValueError(f"{path} is damaged, or from a newer jaxinfer ({error})") from error
    for role, values in _probes(result, given).items():
        old = probes.get(role, values)
        if old.shape != values.shape or not np.allclose(old, values, 1e-5, 0, equal_nan=True):
            raise ValueError(f"{path} was made with another {role}: this one gives other values")
    return result


def _given(code: Mapping[str, Any], counts: Mapping[str, int]) -> dict[str, list[Any]]:
    """The functions within each argument, in the order in which saving met them."""
    encoder = Encoder()
    for role in code.keys() & counts.keys():
        parts = code[role] if isinstance(code[role], list | tuple) else [code[role]]
        encoder.encode([as_basis(p) if role in _BASES else p for p in parts], role=role)
        if (count := len(encoder.code[role])) != counts[role]:
            raise ValueError(
                f"its {role} had {counts[role]} functions of yours, but the one given has {count}"
            )
    return dict(encoder.code)


def _probes(result: Any, code: Mapping[str, list[Any]]) -> dict[str, np.ndarray]:
    """Some values of the user's functions, by which `load` knows them."""
    if isinstance(result, Mapping | list | tuple) and not hasattr(result, "dims"):
        items = result.items() if isinstance(result, Mapping) else enumerate(result)
        return {f"{n} for {k}": a for k, item in items for n, a in _probes(item, code).items()}
    return _at_states(result, code) | _of_the_data(result, code)


def _of_the_data(result: Any, code: Mapping[str, list[Any]]) -> dict[str, np.ndarray]:
    """The summary of an ABC result is known by its value for the data."""
    if "summary" not in code or not hasattr(result, "simulator") or _is_absent(code["summary"][0]):
        return {}
    return {"summary": np.asarray(result.simulator.summary(result.simulator.data.values), float)}


def _at_states(result: Any, code: Mapping[str, list[Any]]) -> dict[str, np.ndarray]:
    """Systems, bases and observables are known by their values at three states."""
    parts: dict[str, Any] = {}
    if hasattr(result, "_problem"):
        drift, start = result._problem.drift, result._start
        parts = {"basis": drift.basis, "known": drift.known, "diffusion": result._problem.diffusion}
    elif "system" in code and isinstance(system := getattr(result, "system", result), System):
        start, parts = (
            np.pad(system.x0, (0, system.size - system.x0.size)),
            {"system": lambda x, t: _rule_and_noise(at_first_samples(system), x, t)},
        )
    if "observe" in code and hasattr(result, "_model"):
        start, parts["observe"] = result._model.system.x0, lambda x, _: result._model.measure(x)
    present = [r for r in parts if r in code and not any(map(_is_absent, code[r]))]
    if not present:
        return {}
    shifts = np.sin(np.arange(1.0, 1 + 3 * start.size).reshape(3, -1) ** 2)
    states = start + 0.3 * shifts * (np.abs(start) + 0.1)
    with working_precision(np.float64):
        return {
            role: np.array([parts[role](jnp.asarray(x), t) for t, x in enumerate(states, 1)])
            for role in present
        }


def _is_absent(code: Any) -> bool:
    return isinstance(code, functions.Absent)


def _rule_and_noise(system: Any, x: Any, t: int) -> np.ndarray:
    when = jnp.asarray(t, system.time_dtype(x.dtype))
    noise = [] if system.noise is None else system.sigma(when, x)
    return np.append(system.rule(when, x), noise)
