"""No output may take the place of an input. These checks come before the work, and write nothing."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from clickwise.errors import UserError
from clickwise.io.files import files_at
from clickwise.schema.config import LogConfig
from clickwise.system.files import MANIFEST, REPORT_FILES

Location = str | os.PathLike[str]


def refuse_overwriting(
    output: Location, *inputs: Any, config: LogConfig | None = None, data: Location | None = None
) -> None:
    """Raise a `UserError` if writing the file `output` would destroy something that is read.

    An input is whatever a log may be: a file, a folder, a glob, or a list of them. It is expanded as the reader
    expands it, and compared through links. Tables, remote URLs, None and missing files are passed over.
    `config` adds its side tables and click log. `data` is a server's folder, where only tables may be written.
    The files of a model or a snapshot are always refused, so its folder need not be given.

        refuse_overwriting("logs/day1.parquet", "logs", config=model.config.log)
    """
    _refuse_inputs([Path(output)], inputs, config)
    target = Path(os.path.realpath(output))
    if os.path.exists(target) and target in _stored_files(target.parent):
        raise UserError(f"{output} is part of a model or a snapshot, so it is left alone. Name another output.")
    in_data = data is not None and target.is_relative_to(os.path.realpath(data))
    if in_data and target.suffix.lower() not in (".parquet", ".csv"):
        raise UserError(f"{output} is among the server's own files, which are left alone. Name another output.")


def refuse_report_overwriting(folder: Location, *inputs: Any, config: LogConfig | None = None) -> None:
    """The same, for a report in `folder`. A model's training report cannot be made again, so it stays."""
    for name in REPORT_FILES:
        refuse_overwriting(Path(folder, name), *inputs, config=config)


def refuse_model_overwriting(folder: Location, *inputs: Any, config: LogConfig | None = None) -> None:
    """The same, for a model in `folder`. It may replace a model, but no input that is among that model's files."""
    _refuse_inputs(_stored_files(Path(folder)), inputs, config)


def _refuse_inputs(outputs: list[Path], inputs: Iterable[Any], config: LogConfig | None) -> None:
    sides = [side.path for side in (*config.tables, config.clicks, config.conversions) if side] if config else []
    for output in outputs:
        target = os.path.realpath(output)  # Where it is written, even by way of a folder that is not there.
        for file in _local_files([*inputs, *sides]) if os.path.exists(target) else ():
            if file.samefile(target):
                also = "" if output == file else f" (as {file})"
                raise UserError(f"{output} is one of the inputs{also}, so it is left alone. Name another output.")


def _local_files(source: Any) -> Iterator[Path]:
    if isinstance(source, list | tuple):
        for item in source:
            yield from _local_files(item)
    elif isinstance(source, str | os.PathLike) and "://" not in os.fspath(source).removeprefix("file://"):
        with suppress(UserError):  # The reader will say what is wrong with it.
            yield from (Path(file.name) for file in files_at(source))


def _stored_files(folder: Path) -> list[Path]:
    """The files that are Clickwise's own, if the folder is a model or a snapshot."""
    with suppress(OSError, ValueError):
        match json.loads((folder / MANIFEST).read_bytes()):
            case {"clickwise": _, "files": dict(files)}:
                return [folder / name for name in (MANIFEST, *files, *REPORT_FILES)]
    return []
