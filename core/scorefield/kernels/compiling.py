"""Compiling loops with numba, once for each user and machine.

numba notices a change only in the file that defines a cached function, and not in those that it calls. So the cache
has a folder for each state of this whole package, and for each kind of processor that may share a home folder.
"""

import hashlib
import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial, wraps
from pathlib import Path
from pickle import UnpicklingError
from typing import Any, TypeVar, cast

import llvmlite.binding
import numba
import platformdirs

Function = TypeVar("Function", bound=Callable[..., Any])

_jit = partial(numba.njit, nogil=True, error_model="numpy")


def compiled(function: Function) -> Function:
    """For a function that only other compiled ones call. It is cached as a part of them."""
    return cast(Function, _jit(function, no_cpython_wrapper=True, no_cfunc_wrapper=True))


def inlined(function: Function) -> Function:
    """As `compiled`, for a short function in an inner loop."""
    return cast(Function, _jit(function, no_cpython_wrapper=True, no_cfunc_wrapper=True, forceinline=True))


def entry_point(function: Function) -> Function:
    """For a function that Python calls. It is compiled on its first use, and then runs beside other threads."""
    if not (folder := _cache_folder()):
        return cast(Function, _jit(function))
    settings: Any = numba.config
    own, settings.CACHE_DIR = settings.CACHE_DIR, str(folder)
    try:
        loop = _jit(function, cache=True)
    finally:
        settings.CACHE_DIR = own

    @wraps(function)
    def call(*arguments: Any) -> Any:
        nonlocal loop
        try:
            return loop(*arguments)
        except (EOFError, OSError, UnpicklingError):  # from a cache that a crash has cut short, or a full disk
            shutil.rmtree(folder, ignore_errors=True)
            loop = _jit(function)
            return loop(*arguments)

    return cast(Function, call)


@cache
def _cache_folder() -> Path | None:
    """There is none for a user who has nowhere to write, whose processes each compile for themselves."""
    digest = hashlib.sha256(f"{numba.__version__} {llvmlite.binding.get_host_cpu_features().flatten()}".encode())
    for source in sorted(Path(__file__).parent.glob("*.py")):
        digest.update(source.read_bytes())
    with suppress(OSError, RuntimeError):
        root = os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_dir("scorefield")
        (folder := Path(root, f"loops-{digest.hexdigest()[:16]}")).mkdir(0o700, parents=True, exist_ok=True)
        return folder if os.access(folder, os.W_OK) else None
    return None
