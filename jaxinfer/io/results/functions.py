"""Code within a result. jaxinfer's own is saved by name; a user's has to be given again."""

from collections.abc import Mapping
from typing import Any, NoReturn

import equinox as eqx
import jax
import numpy as np

from jaxinfer import systems
from jaxinfer.dynamics.layout import dotted

# The argument of `load` that brings back the code below a field of each name.
ROLES = {name: name for name in ("system", "basis", "known", "diffusion", "observe", "summary")}
ROLES |= {"target": "target", "solver": "solver", "diffusion_kernels": "diffusion"}


def name_of(code: Any) -> str | None:
    """That of a catalogue entry, of the paper's basis, or of a diffrax solver as it comes."""
    module = getattr(code, "__module__", None) or ""
    if module.startswith("jaxinfer.systems."):
        return next((n for n in systems.__all__ if named(n) is code), None)
    if module.startswith("jaxinfer.physiology.") and code is named("sixteen_terms"):
        return "sixteen_terms"
    if module.startswith("diffrax."):
        name = f"diffrax.{type(code).__name__}"
        try:
            return name if eqx.tree_equal(code, named(name)) else None
        except (TypeError, KeyError):  # It takes arguments.
            return None
    return None


def named(name: str) -> Any:
    if name in systems.__all__:
        return getattr(systems, name)().field.function
    if name == "sixteen_terms":
        from jaxinfer.physiology.butterworth import sixteen_terms

        return sixteen_terms
    import diffrax

    solver = vars(diffrax)[name.removeprefix("diffrax.")]
    if not issubclass(solver, diffrax.AbstractSolver):
        raise KeyError(name)
    return solver()


def arrays_of(code: Any) -> dict[str, Any]:
    """The arrays of a module, under the names that they have as a system's parameters."""
    return {dotted(at): x for at, x in jax.tree.leaves_with_path(code) if eqx.is_array(x)}


def with_arrays(code: Any, arrays: Mapping[str, Any], role: str) -> Any:
    own, saved = ({n: np.shape(x) for n, x in part.items()} for part in (arrays_of(code), arrays))
    if own != saved:
        raise ValueError(f"its {role} had the arrays {saved}, but the one given has {own}")
    return jax.tree.map_with_path(lambda at, leaf: arrays.get(dotted(at), leaf), code)


def same_code(a: Any, b: Any) -> bool:
    """Whether they differ at most in their arrays."""
    return bool(eqx.tree_equal(*(eqx.filter(one, eqx.is_array, inverse=True) for one in (a, b))))


@jax.tree_util.register_pytree_with_keys_class
class Absent:
    """Stands for a user's function or module that was not given again, and keeps its arrays."""

    def __init__(self, role: str, number: int, arrays: Mapping[str, Any]) -> None:
        self._place, self._arrays = (role, number), arrays

    def __call__(self, *arguments: Any, **options: Any) -> NoReturn:
        role = self._place[0]
        raise ValueError(
            f"this needs your own code, which a saved file does not hold: pass the {role} that "
            f"the result was made with, as in ji.load(path, {role}=...)"
        )

    # The methods by which a basis or a solver is first used.
    columns = labels = size = init = order = __call__

    def tree_flatten_with_keys(self) -> Any:
        children = [(jax.tree_util.DictKey(name), x) for name, x in self._arrays.items()]
        return children, (self._place, tuple(self._arrays))

    @classmethod
    def tree_unflatten(cls, static: Any, children: Any) -> "Absent":
        return cls(static[0][0], static[0][1], dict(zip(static[1], children, strict=True)))


def stand_in(role: str, number: int, arrays: Mapping[str, Any], is_target: bool) -> Any:
    absent = Absent(role, number, arrays)
    if not is_target:
        return absent
    from jaxinfer.tuning.targets import Target

    class AbsentTarget(Target):
        misfits = absent

        def leading(self, system: Any) -> int:
            return 1

    return AbsentTarget()
