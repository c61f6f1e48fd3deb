"""Arguments and options that several commands take."""

import inspect
import os
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from clickwise.errors import UserError

Logs = Annotated[
    list[str], Argument(metavar="LOG...", help="CSV, TSV, Parquet or JSON Lines: files, folders, globs or s3:// URLs.")
]
ModelFolder = Annotated[Path, Argument(metavar="MODEL", help="A folder that `train` or `update` wrote.")]
Columns = Annotated[
    list[str] | None, Option("--column", metavar="ROLE=NAME", help="Which column has a role. May be repeated.")
]
SkipBadRows = Annotated[bool, Option("--skip-bad-rows", help="Write bad rows aside and go on, instead of stopping.")]


def _option(kind: Any, default: Any, help: str, *flags: str, metavar: str | None = None) -> tuple[Any, Any]:
    return Annotated[kind, Option(*flags, metavar=metavar, help=help)], default


# The options that go to the library as they are, by its names for them, with their defaults.
SHARED = {
    "config": _option(Path | None, None, "Settings in TOML, such as `clickwise init` writes.", metavar="FILE"),
    "seed": _option(int | None, None, "One seed gives one result.", metavar="N"),
    "frozen": _option(bool, False, "Score from the stored state, and learn nothing from the log.", "--frozen"),
    "columns": (Columns, None),
    "features": _option(str, "", "Further categorical columns, known before the click.", metavar="A,B"),
    "numeric": _option(str, "", "Further numeric columns, known before the click.", metavar="X,Y"),
    "vectors": _option(str, "", "Columns of fixed-length lists of numbers, such as embeddings.", metavar="A,B"),
    "test_from": _option(
        str | None, None, "Report on the rows from this time on, instead of the last eighth.", metavar="TIME"
    ),
    "baseline_column": _option(
        str | None, None, "A column with your production model's probability, to compare with.", metavar="NAME"
    ),
    "skip_bad_rows": (SkipBadRows, False),
    "memory": _option(str, "2GB", "For rows held at once. What does not fit goes to TMPDIR.", metavar="SIZE"),
    "threads": _option(int | None, None, "Use at most so many cores, instead of all.", metavar="N"),
    "ray": _option(str | None, None, "Share the work out on this Ray cluster: HOST:PORT, or auto.", metavar="ADDRESS"),
}
TRAINING = ("config", "seed", "features", "numeric", "vectors", "test_from", "skip_bad_rows")
Command = Callable[..., None]


def reads_logs(*names: str) -> Callable[[Command], Command]:
    """Give a command `--threads`, and as `**shared` `--column`, `--memory` and the named options of `SHARED`."""

    def decorate(command: Command) -> Command:
        @wraps(command)
        def invoke(
            *arguments: Any, columns: list[str] | None = None, threads: int | None = None, **options: Any
        ) -> None:
            if threads and threads > 0:  # Polars reads it once, as it loads.
                os.environ["POLARS_MAX_THREADS"] = str(threads)
            from clickwise.kernels.threads import capped

            with capped(threads):
                command(*arguments, columns=role_columns(columns), **options)

        *own, _ = inspect.signature(command).parameters.values()
        shared = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, annotation=annotation, default=default)
            for name, (annotation, default) in SHARED.items()
            if name in (*names, "columns", "memory", "threads")
        ]
        invoke.__signature__ = inspect.Signature(own + shared)  # type: ignore[attr-defined]
        return invoke

    return decorate


def role_columns(pairs: list[str] | None) -> dict[str, str]:
    """The mapping that `--column ROLE=NAME` options give."""
    for pair in pairs or ():
        if "=" not in pair:
            raise UserError(f"--column takes ROLE=NAME, such as user=visitor_id, and not '{pair}'.")
    return {role.strip().lower(): name for role, _, name in (pair.partition("=") for pair in pairs or ())}
