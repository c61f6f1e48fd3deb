"""How kernels are compiled and cached.

Kernels allocate nothing and count no references: their callers hand them every array. They release the GIL,
and never use `fastmath`, so a row's result does not depend on the rows around it.
"""

import os
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import numba
import platformdirs
import xxhash
from numba.core import event
from numba.extending import intrinsic as numba_intrinsic

from clickwise.kernels.cache import CheckedCache
from clickwise.system.progress import logger

PACKAGE = Path(__file__).parent.parent
_IMPORT = re.compile(r"\nfrom clickwise\.([\w.]+) import")
NUMBA: Any = numba.config
CACHE = Path(NUMBA.CACHE_DIR or platformdirs.user_cache_dir("clickwise"))
OPTIONS: dict[str, Any] = {"nogil": True, "_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
INNER_OPTIONS: dict[str, Any] = OPTIONS | {"no_cpython_wrapper": True}


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that Python calls, and keep the machine code for later runs."""
    dispatcher = numba.njit(**OPTIONS)(function)
    source = sys.modules[function.__module__].__file__
    usual, NUMBA.CACHE_DIR = NUMBA.CACHE_DIR, str(CACHE / fingerprint(source))
    with suppress(RuntimeError):  # Nowhere to write: compile in every process.
        dispatcher.enable_caching()
        dispatcher._cache._cache_file = CheckedCache(Path(dispatcher.stats.cache_path), function)
        # Numba's own entry first imports its whole compiler, which takes a third of a second and which ours never use.
        dispatcher._cache.load_overload = dispatcher._cache._load_overload
    NUMBA.CACHE_DIR = usual
    return dispatcher


class Bound(partial[Any]):
    """A kernel with all its arguments."""

    kernel: FixedKernel


class FixedKernel:
    """A kernel whose arguments always have the same types, and whose arrays are contiguous.

    Only its first call works the types out, which for named tuples takes longer than a request's rows do.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._dispatcher, self._entry = kernel(function), None

    def __call__(self, *arguments: Any) -> Any:
        return (self._entry or self._compile(arguments))(*arguments)

    def bound(self, *arguments: Any) -> Bound:
        call = Bound(self._entry or self._compile(arguments), *arguments)
        call.kernel = self
        return call

    def _compile(self, arguments: tuple[Any, ...]) -> Any:
        self._dispatcher.compile(tuple(map(numba.typeof, arguments)))
        (self.compiled,) = self._dispatcher.overloads.values()
        if not NUMBA.BOUNDSCHECK:  # With checks on, other types fail above.
            self._entry = self.compiled.entry_point
        return self.compiled.entry_point


fixed_kernel = FixedKernel


def routine(function: Callable[..., Any]) -> Any:
    """Compile a function that only kernels call."""
    return numba.njit(**INNER_OPTIONS)(function)


def inlined(function: Callable[..., Any]) -> Any:
    """Compile a function into each kernel that calls it."""
    return numba.njit(forceinline=True, **INNER_OPTIONS)(function)


def intrinsic(function: Callable[..., Any]) -> Any:
    """A function that gives LLVM code. Kernels call it without its first argument."""
    return numba_intrinsic(function)


@cache
def fingerprint(source: str) -> str:
    """Digest a module and all of ours that it imports, since Numba notices changes to the module alone."""
    with open(source, encoding="utf-8") as file:
        text = file.read()
    paths = [f"{PACKAGE}/{module.replace('.', '/')}.py" for module in _IMPORT.findall(f"\n{text}")]
    return xxhash.xxh3_64_hexdigest((text + "".join(map(fingerprint, filter(os.path.exists, paths)))).encode())


class CompileNotice(event.Listener):
    said = False

    def on_start(self, started: event.Event) -> None:
        if not self.said and started.data["dispatcher"].py_func.__module__.startswith("clickwise"):
            self.said = True
            logger.info("Compiling kernels for this machine. This takes under a minute, and happens once.")

    def on_end(self, ended: event.Event) -> None:
        pass


event.register("numba:compile", CompileNotice())
