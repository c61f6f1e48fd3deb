"""Folders of JSON and safetensors, with a format version and checksums: models and snapshots. Nothing is pickled."""

import json
import os
import shutil
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import xxhash
from numpy.lib.format import descr_to_dtype

from clickwise.errors import UserError
from clickwise.kernels.threads import together
from clickwise.system.files import (
    HIDDEN,
    MANIFEST,
    check_writable,
    clear_drafts,
    draft_in,
    folder_lock,
    publish,
    staged,
    sync_names,
    write_errors,
)

FORMAT_VERSION = 2
ARRAY, SCHEMA = "$array", "schema"
# New content, complete, whose files are being moved up into the folder. Until they all are, readers look here first.
INCOMING = f"{HIDDEN}incoming"


def write_folder(path: Path, kind: str, parts: dict[str, Any]) -> None:
    """Write each part, a nest of JSON values and arrays. Records are stored as bytes, with their schema.

    A folder that exists is filled from within, for it may be a mount point. Whatever else the user keeps there stays.
    Wherever this is killed, the folder reads as it was or as it was to be.
    """
    check_replaceable(path, kind)
    path = path.resolve()
    if not path.exists():
        with staged(path) as draft:
            write_parts(draft, kind, parts)
        return
    clear_drafts(path.parent)  # The save that made the folder may have left one there.
    with write_errors(path), draft_in(path) as draft:
        write_parts(draft, kind, parts)
        with folder_lock(path, shared=False):
            _move_in(path, kind)  # What a killed save left.
            publish(draft, path / INCOMING)
            _move_in(path, kind)


def write_parts(folder: Path, kind: str, parts: dict[str, Any]) -> None:
    """A new folder, which reads as damaged unless this ends. That is enough for scratch space."""
    folder.mkdir()
    written = together([partial(_write_part, folder, name, part) for name, part in parts.items()])
    files = dict(sorted(chain.from_iterable(written)))
    manifest = {"clickwise": kind, "format": FORMAT_VERSION, "parts": list(parts), "files": files}
    (folder / MANIFEST).write_text(json.dumps(manifest, indent=2) + "\n", encoding="utf-8")


def _move_in(path: Path, kind: str) -> None:
    """Finish a save. The manifest goes last, so this can be stopped anywhere and begun again."""
    incoming = path / INCOMING
    if (incoming / MANIFEST).exists():
        new = _manifest(path, kind)["files"]
        old = json.loads((path / MANIFEST).read_bytes())["files"] if (path / MANIFEST).exists() else {}
        for file in list(path.iterdir()):
            if file.name in old and file.name not in new:
                file.unlink()
        for file in list(incoming.iterdir()):
            if file.name in new:
                file.replace(path / file.name)
        sync_names(path)
        (incoming / MANIFEST).replace(path / MANIFEST)
        sync_names(path)
    if incoming.exists():
        shutil.rmtree(incoming)


def _current(path: Path, name: str) -> Path:
    return path / INCOMING / name if os.path.exists(path / INCOMING / name) else path / name


def check_replaceable(path: Path, kind: str) -> None:
    """Refuse to write over anything but an empty folder, or one of this kind."""
    with write_errors(path):
        target = Path(os.path.realpath(path))
        if target.exists() and not (target.is_dir() and _is_empty(target)):
            try:
                with folder_lock(target, shared=True):
                    _manifest(target, kind)
            except UserError:
                raise UserError(
                    f"{path} exists and is not a Clickwise {kind}, so it is left alone. Name another."
                ) from None
        check_writable(target)


def _is_empty(folder: Path) -> bool:
    """A new volume has lost+found, and an interrupted run leaves its own hidden folders."""
    return all(name == "lost+found" or name.startswith(HIDDEN) for name in os.listdir(folder))


class Parts(dict[str, Any]):
    format: int = FORMAT_VERSION  # That they were written in.


def read_folder(path: Path, kind: str, parts: tuple[str, ...] | None = None) -> Parts:
    with folder_lock(path, shared=True):
        return _read_parts(path, kind, parts)


def _read_parts(path: Path, kind: str, parts: tuple[str, ...] | None) -> Parts:
    manifest = _manifest(path, kind)
    if (found := manifest.get("format", 0)) not in range(1, FORMAT_VERSION + 1):
        raise UserError(
            f"The {kind} in {path} has format {found}, and this release reads up to {FORMAT_VERSION}. Upgrade it."
        )

    def verified(name: str) -> Path:
        file = _current(path, name)
        if not file.is_file():
            raise UserError(f"The {kind} in {path} is damaged: {name} is missing.")
        if _checksum(file) != manifest["files"].get(name):
            raise UserError(f"The {kind} in {path} is damaged: {name} does not match its checksum.")
        return file

    def read(name: str) -> Any:
        file = f"{name}.safetensors"
        arrays = safetensors.numpy.load_file(verified(file), backend="pread") if file in manifest["files"] else {}
        text = verified(f"{name}.json").read_bytes()
        return json.loads(text, object_hook=partial(_with_array, arrays))

    names = parts or manifest["parts"]
    try:
        read_parts = Parts(zip(names, together([partial(read, name) for name in names]), strict=True))
    except OSError as error:
        raise UserError(f"Cannot read the {kind} in {path}: {error.strerror or error}.") from error
    except KeyError as error:
        raise UserError(f"The {kind} in {path} is damaged: {MANIFEST} leaves out a file.") from error
    read_parts.format = found
    return read_parts


def _with_array(arrays: dict[str, np.ndarray], nest: dict[str, Any]) -> Any:
    if nest.keys() - {SCHEMA} != {ARRAY}:
        return nest
    array = arrays[nest[ARRAY]]
    return array.view(descr_to_dtype([tuple(field) for field in nest[SCHEMA]])) if SCHEMA in nest else array


def split_arrays(part: Any) -> tuple[str, dict[str, np.ndarray]]:
    """A nest as JSON, and the arrays that the JSON refers to."""
    arrays: dict[str, np.ndarray] = {}

    def set_aside(value: np.ndarray | np.generic) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        name, array = str(len(arrays)), np.ascontiguousarray(value)
        arrays[name] = array.view(np.uint8) if array.dtype.names else array
        return {ARRAY: name} | ({SCHEMA: array.dtype.descr} if array.dtype.names else {})

    return json.dumps(part, default=set_aside, allow_nan=False, indent=1), arrays


def _write_part(folder: Path, name: str, part: Any) -> list[tuple[str, str]]:
    """Gives each file's name and checksum."""
    text, arrays = split_arrays(part)
    (folder / f"{name}.json").write_text(text + "\n", encoding="utf-8")
    if arrays:
        try:
            safetensors.numpy.save_file(arrays, folder / f"{name}.safetensors")
        except safetensors.SafetensorError as error:  # Such as a full disk.
            raise OSError(str(error)) from error
        # The library makes its files private, whatever the umask.
        (folder / f"{name}.safetensors").chmod((folder / f"{name}.json").stat().st_mode)
    return [(file, _checksum(folder / file)) for file in (f"{name}.json", f"{name}.safetensors")[: 1 + bool(arrays)]]


def _checksum(file: Path) -> str:
    digest = xxhash.xxh3_128()
    with file.open("rb") as stream:
        while block := stream.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def _manifest(path: Path, kind: str) -> dict[str, Any]:
    if not os.path.isdir(path):  # Unlike `Path.is_dir`, it takes a name that is too long.
        raise UserError(f"There is no {kind} at {path}: it is not a folder.")
    try:
        manifest = json.loads(_current(path, MANIFEST).read_bytes())
    except OSError as error:
        raise UserError(
            f"{path} is not a whole Clickwise {kind}: cannot read {MANIFEST} ({error.strerror})."
        ) from error
    except ValueError as error:
        raise UserError(f"The {kind} in {path} is damaged: {MANIFEST} is not JSON.") from error
    match manifest:
        case {"clickwise": found, "parts": list(), "files": dict()} if found == kind:
            return manifest
    raise UserError(f"{path} is not a Clickwise {kind}, or its {MANIFEST} is damaged.")
