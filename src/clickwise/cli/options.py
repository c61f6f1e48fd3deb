"""Arguments and options that several commands take."""

import os
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import click
from click import argument, option

from clickwise.errors import UserError

Command = Callable[..., None]
Decorator = Callable[[Command], Command]
PATH = click.Path(path_type=Path)

logs = argument(
    "logs",
    nargs=-1,
    required=True,
    metavar="LOG...",
    help="CSV, TSV, Parquet or JSON Lines: files, folders, globs or s3:// URLs.",
)
model_folder = argument("model", type=PATH, help="A folder that `train` or `update` wrote.")


def output(metavar: str, help: str, default: str | None = None) -> Decorator:
    """It is required unless it has a default."""
    given: dict[str, Any] = {"default": default} if default else {"required": True}
    return option("--output", "-o", type=PATH, metavar=metavar, help=help, **given)


def names(flag: str, metavar: str, help: str) -> Decorator:
    """Between commas, and none by default."""
    return option(flag, default="", show_default=False, metavar=metavar, help=help)


def between(least: float, most: float | None = None) -> click.ParamType:
    """Whole numbers if `least` is one."""
    kind: Any = click.IntRange if isinstance(least, int) else click.FloatRange
    allowed = kind(least, most)
    allowed.name = "whole number" if kind is click.IntRange else "number"  # For its errors.
    return allowed


def _role_columns(context: click.Context, parameter: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    for pair in pairs:
        if "=" not in pair:
            raise UserError(f"--column takes ROLE=NAME, such as user=visitor_id, and not '{pair}'.")
    return {role.strip().lower(): name for role, _, name in (pair.partition("=") for pair in pairs)}


# The options that go to the library as they are, by its names for them.
SHARED = {
    "config": option("--config", type=PATH, metavar="FILE", help="Settings in TOML, such as `clickwise init` writes."),
    "seed": option("--seed", type=int, metavar="N", help="One seed gives one result."),
    "frozen": option("--frozen", is_flag=True, help="Score from the stored state, and learn nothing from the log."),
    "columns": option(
        "--column",
        "columns",
        multiple=True,
        callback=_role_columns,
        metavar="ROLE=NAME",
        help="Which column has a role. May be repeated.",
    ),
    "features": names("--features", "A,B", "Further categorical columns, known before the click."),
    "numeric": names("--numeric", "X,Y", "Further numeric columns, known before the click."),
    "vectors": names("--vectors", "A,B", "Columns of fixed-length lists of numbers, such as embeddings."),
    "test_from": option(
        "--test-from", metavar="TIME", help="Report on the rows from this time on, instead of the last eighth."
    ),
    "baseline_column": option(
        "--baseline-column", metavar="NAME", help="A column with your production model's probability, to compare with."
    ),
    "skip_bad_rows": option(
        "--skip-bad-rows", is_flag=True, help="Write bad rows aside and go on, instead of stopping."
    ),
    "memory": option(
        "--memory", default="2GB", metavar="SIZE", help="For rows held at once. What does not fit goes to TMPDIR."
    ),
    "threads": option("--threads", type=int, metavar="N", help="Use at most so many cores, instead of all."),
    "ray": option("--ray", metavar="ADDRESS", help="Share the work out on this Ray cluster: HOST:PORT, or auto."),
}
TRAINING = ("config", "seed", "features", "numeric", "vectors", "test_from", "skip_bad_rows")


def reads_logs(*wanted: str) -> Decorator:
    """Give a command `--threads`, and as `**shared` `--column`, `--memory` and the named options of `SHARED`."""

    def decorate(command: Command) -> Command:
        @wraps(command)
        def invoke(*, threads: int | None, **options: Any) -> None:
            if threads and threads > 0:  # Polars reads it once, as it loads.
                os.environ["POLARS_MAX_THREADS"] = str(threads)
            from clickwise.kernels.threads import capped

            with capped(threads):
                command(**options)

        decorated: Command = invoke
        for name in reversed(SHARED):
            if name in (*wanted, "columns", "memory", "threads"):
                decorated = SHARED[name](decorated)
        return decorated

    return decorate
