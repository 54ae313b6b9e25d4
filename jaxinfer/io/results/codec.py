"""A result as a tree of JSON values that refers to named arrays, and back.

Numbers, text and lists stand for themselves. Anything else is an object whose first key says what
it is: float, array, scalar, texts, tuple, dict, dtype, kind, function or code.
"""

import math
import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
import pandas as pd

from jaxinfer.inference.bases.functions import FrozenBasis, thawed
from jaxinfer.io.results import functions, schemas


class Encoder:
    """Gathers the `arrays` by name, and the user's `code` by the argument that it came from."""

    def __init__(self) -> None:
        self.arrays: dict[str, np.ndarray] = {}
        self.code: dict[str, list[Any]] = defaultdict(list)
        self._names: dict[int, str] = {}

    def encode(self, value: Any, path: str = "", role: str | None = None) -> Any:
        if isinstance(value, jax.core.Tracer):
            raise TypeError("the result is traced: save it outside jit, vmap and grad")
        if isinstance(value, np.ndarray | jax.Array):
            return self._array(np.asarray(value), path)
        if isinstance(value, np.generic):
            return {"scalar": self.encode(value.item()), "type": value.dtype.str}
        if isinstance(value, float) and not math.isfinite(value):
            return {"float": repr(value)}
        if isinstance(value, str | int | float | None):
            return value
        if isinstance(value, np.dtype):
            return {"dtype": value.name}
        value = thawed(value) if isinstance(value, FrozenBasis) else value
        if kind := schemas.kind_of(value):
            role = role or ("system" if kind in ("Flow", "Map") else None)
            fields = {
                name: self.encode(field, f"{path}/{name}", role or functions.ROLES.get(name))
                for name, field in schemas.take_apart(kind, value).items()
            }
            return {"kind": kind, "fields": fields}
        if type(value) in (list, tuple):
            items = [self.encode(item, f"{path}/{i}", role) for i, item in enumerate(value)]
            return items if isinstance(value, list) else {"tuple": items}
        if isinstance(value, Mapping):
            pairs = [
                [self.encode(k), self.encode(v, f"{path}/{k}", role)] for k, v in value.items()
            ]
            return {"dict": pairs}
        return self._code(value, path, role)

    def _array(self, array: np.ndarray, path: str) -> Any:
        if array.dtype.kind == "O":  # Such as a sweep's regimes.
            codes, texts = pd.factorize(array.ravel(), use_na_sentinel=False)
            codes = codes.astype(np.min_scalar_type(len(texts))).reshape(array.shape)
            return {"texts": self.encode(texts.tolist()), "codes": self._array(codes, path)}
        if id(array) not in self._names:
            name = re.sub(r"[^\w/]", "_", path).replace("/_", "/").strip("/")[:200]
            name += f"-{len(self.arrays)}" * (name in self.arrays)
            self._names[id(array)], self.arrays[name] = name, array
        return {"array": self._names[id(array)]}

    def _code(self, code: Any, path: str, role: str | None) -> Any:
        if role is None:
            raise TypeError(
                f"a {type(code).__name__} cannot be saved{f' (at {path})' * bool(path)}"
            )
        if name := functions.name_of(code):
            return {"function": name}
        seen = self.code[role]
        number = next((i for i, c in enumerate(seen) if functions.same_code(c, code)), len(seen))
        seen += [code] * (number == len(seen))
        arrays = self.encode(functions.arrays_of(code), path)
        return {
            "code": role,
            "number": number,
            "arrays": arrays,
            "target": hasattr(code, "misfits"),
        }


def decode(node: Any, arrays: Mapping[str, np.ndarray], code: Mapping[str, list[Any]]) -> Any:
    """The inverse of `Encoder.encode`. What `code` lacks gets a stand-in."""

    def inner(part: Any) -> Any:
        return decode(part, arrays, code)

    match node:
        case list():
            return [inner(item) for item in node]
        case {"float": text}:
            return float(text)
        case {"array": name}:
            return arrays[name]
        case {"scalar": value, "type": dtype}:
            return np.array(inner(value), dtype)[()]
        case {"texts": texts, "codes": codes}:
            return np.array(inner(texts), object)[inner(codes)[None]][0, ...]
        case {"tuple": items}:
            return tuple(inner(items))
        case {"dict": pairs}:
            return dict(inner(pairs))
        case {"dtype": name}:
            return np.dtype(name)
        case {"kind": kind, "fields": fields}:
            return schemas.put_together(
                kind, {name: inner(field) for name, field in fields.items()}
            )
        case {"function": name}:
            return functions.named(name)
        case {"code": role, "number": number, "arrays": own, "target": is_target}:
            if role in code:
                return functions.with_arrays(code[role][number], inner(own), role)
            return functions.stand_in(role, number, inner(own), is_target)
        case dict():
            raise KeyError(f"an entry with the keys {list(node)}")
    return node
