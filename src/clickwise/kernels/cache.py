"""A kernel's machine code on disk. Numba's own files have no checksum, so a damaged one crashes every later run."""

import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
import xxhash
from numba.core.serialize import dumps

CHECKSUM_BYTES = 16


class CheckedCache:
    """Stands in for Numba's `IndexDataCacheFile`, with a file for each signature and processor.

    A file that is damaged, or still being written, reads as absent: the kernel is compiled, and the file replaced.
    """

    def __init__(self, folder: Path, function: Callable[..., Any]) -> None:
        self.folder = folder
        self.name = function.__name__
        self.origin = (function.__qualname__, function.__code__.co_firstlineno, numba.__version__, sys.version)

    def load(self, key: Any) -> Any:
        with suppress(OSError):
            content = self._file(key).read_bytes()
            checksum, payload = content[:CHECKSUM_BYTES], content[CHECKSUM_BYTES:]
            if checksum == xxhash.xxh3_128_digest(payload):
                stored_key, code = pickle.loads(payload)
                return code if stored_key == key else None
        return None

    def save(self, key: Any, code: Any) -> None:
        payload = dumps((key, code))
        with suppress(OSError):  # A full disk costs the next run a compilation, and no more.
            self._file(key).write_bytes(xxhash.xxh3_128_digest(payload) + payload)

    def _file(self, key: Any) -> Path:
        return self.folder / f"{self.name}-{xxhash.xxh3_64_hexdigest(repr((self.origin, key)).encode())}.nbc"
