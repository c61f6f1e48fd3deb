"""The commands that need no log of the user's own."""

import shlex
import sys
from pathlib import Path

import click
from click import option

from clickwise.cli import options
from clickwise.cli.models import train
from clickwise.errors import UserError

DEMO_MARK = ".clickwise-demo"


@click.command
@options.output("LOG", "A .parquet or .csv file.")
@option("--users", default=9_400, metavar="N")
@option("--days", default=14, metavar="N")
@option("--seed", default=0, metavar="N")
@option("--ads", type=options.PATH, metavar="CATALOGUE", help="Also write the ads, for `serve --ads`.")
@option("--end", metavar="TIME", help="When the log ends, instead of now.")
def simulate(output: Path, users: int, days: int, seed: int, ads: Path | None, end: str | None) -> None:
    """Write a simulated sponsored-search log, with each row's true click probability.

    \b
    Example:
      clickwise simulate -o log.parquet --users 20000 --days 7 --ads ads.parquet
    """
    from datetime import UTC, datetime

    from clickwise.io.times import parse_time
    from clickwise.schema.config import LogConfig
    from clickwise.schema.roles import SECOND
    from clickwise.simulate import Scenario, write_log

    last = datetime.fromtimestamp(parse_time(end, LogConfig()) / SECOND, UTC) if end else None
    write_log(Scenario(users=users, days=days, seed=seed, end=last), output, ads)
    print(f"Wrote a simulated log to {output}.")


@click.command
@options.output("DIR", "The folder to work in.", "demo")
@click.pass_context
def demo(context: click.Context, output: Path) -> None:
    """Simulate a log, train on it, and show the figures.

    \b
    Example:
      clickwise demo -o demo
    """
    log, ads, model = output / "log.parquet", output / "ads.parquet", output / "model"
    if any(path.exists() for path in (log, ads, model)) and not (output / DEMO_MARK).exists():
        raise UserError(
            f"{output} holds a log or a model that no demo made, so it is left alone. Name another with -o."
        )
    context.invoke(simulate, output=log, ads=ads)
    (output / DEMO_MARK).touch()
    context.invoke(train, logs=(str(log),), output=model, columns={})
    command = shlex.join(
        [sys.argv[0] if sys.argv[0].endswith("clickwise") else "clickwise", "serve", str(model), "--ads", str(ads)]
    )
    print(f"\nThese figures are on simulated data. To serve the model, and try it in a browser:\n  {command}")
