"""States and parameters that users give as pytrees, as the real arrays that the verbs work on."""

import math
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike, Float

from jaxinfer.dynamics.arrays import Either, Parameters, Shape


def dotted(path: jax.tree_util.KeyPath) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")


def is_array(value: object) -> bool:
    """Whether it is an array, or nested lists that stand for one."""
    if isinstance(value, list | tuple) and not hasattr(value, "_fields"):
        return all(isinstance(v, list | tuple) and is_array(v) or _is_number(v) for v in value)
    return jax.tree_util.all_leaves([value])


def _is_number(value: object) -> bool:
    return jax.tree_util.all_leaves([value]) and np.ndim(value) == 0


@dataclass(frozen=True)
class Layout:
    """The structure of a pytree of arrays. Each complex array counts as two real ones."""

    structure: jax.tree_util.PyTreeDef
    paths: tuple[str, ...]
    shapes: tuple[Shape, ...]
    complex: tuple[bool, ...]

    @staticmethod
    def of(tree: Any) -> "Layout":
        """Below the top, a list of numbers is one array."""
        found, structure = jax.tree.flatten_with_path(
            tree, lambda node: node is not tree and isinstance(node, list) and is_array(node)
        )
        leaves = [_array(leaf) for _, leaf in found]
        kinds = tuple(leaf.dtype.kind == "c" for leaf in leaves)
        paths = tuple(dotted(path) or "x" for path, _ in found)
        return Layout(structure, paths, tuple(leaf.shape for leaf in leaves), kinds)

    @property
    def parts(self) -> dict[str, Shape]:
        """The name and the shape of each real array."""
        rows = zip(self.paths, self.shapes, self.complex, strict=True)
        return {
            p + end: shape for p, shape, two in rows for end in ((".re", ".im") if two else [""])
        }

    @property
    def labels(self) -> list[str]:
        return [
            f"{p}{list(at) or ''}" for p, shape in self.parts.items() for at in np.ndindex(shape)
        ]

    def split(self, tree: Any, what: str) -> dict[str, Either]:
        """The real arrays of a tree of this structure, by name."""
        try:
            leaves = self.structure.flatten_up_to(tree)
        except ValueError:
            raise ValueError(f"{what} must be structured as {self.structure}, not {tree}") from None
        parts = []
        for path, leaf, shape, two in zip(
            self.paths, map(_array, leaves), self.shapes, self.complex, strict=True
        ):
            if leaf.shape != shape:
                raise ValueError(f"in {what}, {path} must have shape {shape}, not {leaf.shape}")
            if leaf.dtype.kind == "c" and not two:
                raise TypeError(f"in {what}, {path} is complex: give it a complex start, as 1 + 0j")
            parts += [leaf.real, leaf.imag] if two else [leaf]
        return dict(zip(self.parts, parts, strict=True))

    def join(self, parts: Parameters) -> Any:
        """The reverse of `split`."""

        def whole(path: str, two: bool) -> Either:
            if not two:
                return parts.get(path)  # Some functions of a system are not shown its inputs.
            real, imaginary = parts[f"{path}.re"], parts[f"{path}.im"]
            return (
                jax.lax.complex(real, imaginary)
                if isinstance(real, jax.Array)
                else real + 1j * imaginary
            )

        return self.structure.unflatten(map(whole, self.paths, self.complex))

    def flatten(self, tree: Any, what: str) -> Float[Either, "variables"]:
        parts = list(self.split(tree, what).values())
        if not any(isinstance(part, jax.core.Tracer) for part in parts):
            return np.concatenate([np.ravel(part) for part in parts])
        return jnp.concatenate([jnp.ravel(part).astype(float) for part in parts])

    def __call__(self, flat: Float[Either, "*states variables"]) -> Any:
        """The tree of the flat states along the last axis."""
        parts, start = {}, 0
        for name, shape in self.parts.items():
            part = flat[..., start : (start := start + math.prod(shape))]
            parts[name] = part.reshape(flat.shape[:-1] + shape)
        return self.join(parts)


def _array(leaf: ArrayLike) -> Either:
    traced = any(isinstance(part, jax.core.Tracer) for part in jax.tree.leaves(leaf))
    return jnp.asarray(leaf) if traced else np.asarray(leaf)
