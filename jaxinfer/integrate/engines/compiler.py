"""Kernels built by the host's C++ compiler, and kept between runs under a checksum."""

import ctypes
import functools
import hashlib
import importlib.util
import itertools
import os
import platform
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import jax

from jaxinfer.cache import is_private, own_folder
from jaxinfer.integrate.codegen.interpreter import Unsupported
from jaxinfer.integrate.engines.base import KernelError
from jaxinfer.integrate.threads import made_once

# No flag here lets the compiler reorder sums or assume that numbers are finite. Without its
# built-in sine it does not merge a sine and a cosine into one call that has no vector version.
_FLAGS = [
    *("-std=c++17", "-fno-exceptions", "-w", "-O2", "-pipe", "-shared", "-fPIC", "-fwrapv"),
    *("-fopenmp-simd", "-ffp-contract=fast"),
    *("-fno-math-errno", "-fno-trapping-math", "-fno-builtin-sin", "-fno-builtin-sinf"),
    # GCC 12 may count a strided address from zero, take it for a null pointer, and drop its loop.
    "-fno-delete-null-pointer-checks",
]
_MOST_KEPT = 2000  # Kernels, of about 50 kB each. Those unused for longest make room.
_TUNING = {"x86_64": ["-march=native", "-mprefer-vector-width=512"]}


def commands() -> list[tuple[str, ...]]:
    """The compilers to try, with their flags. Raises `Unsupported` if there is none."""
    return _located(os.environ.get("CXX"), os.environ.get("PATH"))


@functools.cache
def _located(chosen: str | None, path: str | None) -> list[tuple[str, ...]]:
    """The user's choice, or else the system's compiler and the one in the wheel `ziglang`."""
    named = [shlex.split(chosen or "c++")]
    if not chosen and (wheel := importlib.util.find_spec("ziglang")):
        # Kernels use only what the process has loaded, and Zig would first build its libraries.
        named.append([str(Path(str(wheel.origin)).with_name("zig")), "cc", "-nostdlib", "-g0"])
    if os.name != "posix" or not (found := [w for w in named if shutil.which(w[0], path=path)]):
        raise Unsupported("no C++ compiler was found; the extra compiler has one")
    return [(*words, *_FLAGS, *_TUNING.get(platform.machine(), [])) for words in found]


def _call(*arguments: str, text: str) -> str:
    """It gets a session of its own: a compiler that Ctrl-C ended would pass for a broken one."""
    with tempfile.TemporaryDirectory() as folder:
        (source := Path(folder, "kernel.cpp")).write_text(text, encoding="utf-8")
        folders = dict.fromkeys(["TMPDIR", "ZIG_GLOBAL_CACHE_DIR", "ZIG_LOCAL_CACHE_DIR"], folder)
        return subprocess.run(
            [*arguments, str(source)],
            check=True,
            capture_output=True,
            text=True,
            start_new_session=True,
            env=os.environ | folders,
        ).stdout


@functools.cache
def _target(command: tuple[str, ...]) -> str:
    """The compiler's own macros name its version, and each feature of the processor."""
    return _call(*command, "-dM", "-E", text="") + repr(platform.libc_ver())


def _cache() -> Path | None:
    """JAX's persistent cache, or else our own, if that is a folder of this user alone."""
    if not jax.config.jax_enable_compilation_cache:
        return None
    folder = Path(jax.config.jax_compilation_cache_dir or own_folder() or os.devnull)
    return folder if is_private(folder) else None


def _compile(command: tuple[str, ...], text: str, library: Path) -> None:
    _call(*command, "-o", str(library), text=text)


def _fetch(command: tuple[str, ...], text: str, library: Path, cache: Path) -> None:
    """Write the `library` from the cache, or build it and keep it there.

    A kept file is a checksum of the key and the library, and then that library.
    """
    key = hashlib.sha256(repr((_target(command), command, text)).encode())
    kept, size = cache / f"jaxinfer-{key.hexdigest()}.kernel", key.digest_size

    def sealed(content: bytes) -> bytes:
        return hashlib.sha256(key.digest() + content).digest() + content

    with suppress(OSError):
        if (content := kept.read_bytes()) == sealed(content[size:]):
            library.write_bytes(content[size:])
            kept.touch()
            return
    _compile(command, text, library)
    # A full disk costs only the next run's time.
    with suppress(OSError), tempfile.TemporaryDirectory(dir=cache) as folder:
        (draft := Path(folder, kept.name)).write_bytes(sealed(library.read_bytes()))
        draft.replace(kept)
        if len(kernels := list(cache.glob("jaxinfer-*.kernel"))) > _MOST_KEPT:
            for old in sorted(kernels, key=os.path.getmtime)[: _MOST_KEPT // 4]:
                old.unlink()


@made_once
def build(text: str, exact: bool = False) -> Callable[..., None]:
    """The function `run` of this kernel. What is loaded is a copy that nobody else can change.

    On a shared machine a compiler may be a stub, and a folder may be full or forbid programs. So
    each compiler is tried with the temporary folder, and then with the cache.
    """
    cache, reasons = _cache(), []
    compilers = [(*command, *["-ffp-contract=off"] * exact) for command in commands()]
    for compiler, parent in itertools.product(compilers, dict.fromkeys([None, cache])):
        try:
            # NFS keeps a loaded file under another name, so its folder cannot be removed.
            with tempfile.TemporaryDirectory(dir=parent, ignore_cleanup_errors=True) as folder:
                built = Path(folder, "kernel.so")
                _fetch(compiler, text, built, cache) if cache else _compile(compiler, text, built)
                run = ctypes.CDLL(str(built)).run
        except (OSError, subprocess.CalledProcessError) as error:
            reason = getattr(error, "stderr", None) or error
            reasons.append(f"{compiler[0]} could not build it: {str(reason)[:500]}")
            continue
        run.argtypes = [*[ctypes.c_void_p] * 5, *[ctypes.c_longlong] * 3, *[ctypes.c_int] * 2]
        run.restype = None
        return run
    raise KernelError(reasons[0])
