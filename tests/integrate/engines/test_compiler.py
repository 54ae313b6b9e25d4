"""Kernels that are kept between runs."""

import ctypes
import errno
import os
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from jaxinfer import cache
from jaxinfer.integrate.engines import compiler

DAMAGES = {
    "cut": lambda content: content[: len(content) // 2],
    "emptied": lambda content: b"",
    "flipped": lambda content: content[:999] + bytes([content[999] ^ 1]) + content[1000:],
}


@pytest.fixture
def builds(tmp_path, monkeypatch, fused):
    """Counts the compilations that loading a kernel takes, and checks that it is the right one."""
    compile_, made = compiler._compile, []
    monkeypatch.setattr(compiler, "_compile", lambda *given: made.append(1) or compile_(*given))
    config = SimpleNamespace(
        jax_compilation_cache_dir=str(tmp_path), jax_enable_compilation_cache=True
    )
    monkeypatch.setattr(compiler, "jax", SimpleNamespace(config=config))

    def builds(number=7):
        before, out = len(made), ctypes.c_int()
        run = compiler.build.__wrapped__(f'extern "C" void run(int* out) {{ *out = {number}; }}')
        run(ctypes.byref(out), *[0] * 9)
        assert out.value == number
        return len(made) - before

    return builds


@pytest.mark.parametrize(("mode", "kept"), [(0o755, 1), (0o777, 0)])
def test_only_a_private_cache_keeps_the_kernel(mode, kept, builds, tmp_path):
    tmp_path.chmod(mode)
    assert (builds(), builds()) == (1, 1 - kept)
    assert len(list(tmp_path.iterdir())) == kept


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_kernel_is_built_again(damage, builds, tmp_path):
    builds()
    (kept,) = tmp_path.iterdir()
    kept.write_bytes(DAMAGES[damage](kept.read_bytes()))
    assert (builds(), builds()) == (1, 0)


def test_a_kernel_under_anothers_name_is_built_again(builds, tmp_path):
    builds(7), builds(8)
    one, other = tmp_path.iterdir()
    one.write_bytes(other.read_bytes())
    assert builds(7) + builds(8) == 1


@pytest.mark.parametrize("macro", ["__VERSION__", "__SOME_NEW_INSTRUCTIONS__"])
def test_another_compiler_or_processor_gets_its_own(macro, builds, monkeypatch):
    builds()
    target = compiler._target(compiler.commands()[0])
    assert "__VERSION__" in target
    monkeypatch.setattr(compiler, "_target", lambda _: f"{target}#define {macro} 99")
    assert (builds(), builds()) == (1, 0)


def test_kernels_are_kept_by_default_and_the_oldest_make_room(builds, tmp_path, monkeypatch):
    compiler.jax.config.jax_compilation_cache_dir = None
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(compiler, "_MOST_KEPT", 4)
    assert [builds(number) for number in (1, 2, 3, 4, 1, 5)] == [1, 1, 1, 1, 0, 1]
    assert len(list(tmp_path.glob("jaxinfer/*/*"))) == 4
    assert (builds(1), builds(2)) == (0, 1)
    compiler.jax.config.jax_enable_compilation_cache = False
    assert builds(1) == 1


@pytest.mark.parametrize("barred", ["cache", "temporary"])
def test_a_folder_that_forbids_programs_is_passed_over(barred, builds, tmp_path, monkeypatch):
    def load(library):
        if library.startswith(str(tmp_path)) == (barred == "cache"):
            raise OSError(f"{library}: failed to map segment from shared object")
        return ctypes.CDLL(library)

    monkeypatch.setattr(compiler, "ctypes", SimpleNamespace(**vars(ctypes) | {"CDLL": load}))
    assert (builds(), builds()) == (1, 0)


def test_a_full_cache_only_keeps_nothing(builds, tmp_path, monkeypatch):
    def write(path, content):
        usual(path, content[:10] if tmp_path in path.parents else content)
        if tmp_path in path.parents:
            raise OSError(errno.ENOSPC, "No space left on device")

    usual = Path.write_bytes
    monkeypatch.setattr(Path, "write_bytes", write)
    assert (builds(), builds()) == (1, 1)
    assert not list(tmp_path.iterdir())


def test_a_loaded_file_may_stay_in_its_folder_as_on_nfs(builds, tmp_path, monkeypatch):
    def unlink(path, **options):
        if str(path).endswith("kernel.so"):
            raise OSError(errno.EBUSY, "Device or resource busy")
        usual(path, **options)

    usual = os.unlink
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(os, "unlink", unlink)
    assert (builds(), builds()) == (1, 0)


@pytest.mark.parametrize("status", [0, 1])
def test_a_stub_of_a_compiler_gives_way_to_the_wheel(status, builds, tmp_path, monkeypatch):
    pytest.importorskip("ziglang")
    (stub := tmp_path / "c++").write_text(f"#!/bin/sh\nexit {status}\n")
    stub.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CXX", raising=False)
    assert compiler.commands()[0][0] == "c++"
    assert builds()


@pytest.mark.parametrize(("mode", "used"), [(0o700, True), (0o777, False)])
def test_the_command_line_gives_jax_only_a_private_cache(mode, used, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", {"XDG_CACHE_HOME": str(tmp_path)})
    cache.own_folder().chmod(mode)
    cache.keep_compilations()
    assert ("JAX_COMPILATION_CACHE_DIR" in os.environ) == used
