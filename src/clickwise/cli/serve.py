"""The commands that serve a model, and that turn what it served into a log."""

from functools import wraps
from pathlib import Path
from typing import Any

import click
from click import option

from clickwise.cli import options
from clickwise.cli.options import between

DEFAULT_DATA = Path("clickwise-data")
SHARE, MONEY = between(0.0, 1), between(0.0)


def journal(command: options.Command) -> options.Command:
    """Give a command `--data` and `--redis`."""

    @option(
        "--data",
        type=options.PATH,
        metavar="DIR",
        show_default=str(DEFAULT_DATA),
        help="The folder of the journal and snapshots.",
    )
    @option(
        "--redis",
        metavar="URL",
        envvar="CLICKWISE_REDIS",
        show_envvar=True,
        help="A Redis whose journal all replicas share.",
    )
    @wraps(command)
    def invoke(*, data: Path | None, redis: str | None, **others: Any) -> None:
        command(data=data if data or redis else DEFAULT_DATA, redis=redis or None, **others)

    return invoke


@click.command
@options.model_folder
@option("--host", default="127.0.0.1", metavar="H", help="Any but loopback needs CLICKWISE_TOKEN.")
@option("--port", default=8000, type=between(0, 65_535), metavar="N", help="0 takes a free one.")
@journal
@option("--ads", metavar="CATALOGUE", help="Ads, keywords and bids. It is read again when it changes.")
@option("--catch-up", multiple=True, metavar="LOG", help="What happened between training and now. May be repeated.")
@option("--candidates", default=50, type=between(1, 1000), metavar="N", help="The most ads to select for a query.")
@option("--relevance", default=0.15, type=SHARE, metavar="X", help="The least relevance of a selected ad.")
@option(
    "--randomize",
    default=0.0,
    type=SHARE,
    metavar="SHARE",
    help="The share of pages to shuffle, to measure position bias.",
)
@option(
    "--language", default="en", metavar="A,B", help="The languages of keywords whose row gives none, such as de,fr."
)
@option(
    "--expansion/--no-expansion",
    default=True,
    help="Whether broad keywords also match the words that a query expands to.",
)
@option("--reserve", default=0.0, type=MONEY, metavar="X", help="The least price of any click.")
@option("--challenger", type=options.PATH, metavar="MODEL", help="Another model, to test on some users.")
@option("--share", default=0.1, type=SHARE, metavar="X", help="The challenger's share of the users.")
@option("--challenger-reserve", type=MONEY, metavar="X", help="In place of --reserve.")
@option("--challenger-threshold", type=MONEY, metavar="X", help="Its least bid x pClick.")
@option(
    "--retention",
    "retention_days",
    default=14.0,
    type=between(1.0),
    metavar="DAYS",
    help="How long the journal keeps events.",
)
@option(
    "--snapshot-every",
    "snapshot_seconds",
    default=300.0,
    type=between(0.01),
    metavar="SECONDS",
    help="The time between snapshots.",
)
@option(
    "--allow-event-loss",
    is_flag=True,
    envvar="CLICKWISE_ALLOW_EVENT_LOSS",
    show_envvar=True,
    help="Accept a Redis that may lose or evict events.",
)
def serve(model: Path, host: str, port: int, catch_up: tuple[str, ...], **settings: Any) -> None:
    """Serve click predictions and auctions over HTTP, and keep learning from events.

    \b
    Examples:
      clickwise serve model --ads ads.csv
      clickwise serve model --catch-up yesterday.parquet --data /var/lib/clickwise
      CLICKWISE_TOKEN=... clickwise serve model --host 0.0.0.0 --redis redis://cache:6379/0
    """
    from clickwise.serving import Engine
    from clickwise.serving.http import server

    server.serve(lambda: Engine(model, catch_up=list(catch_up) or None, **settings), host, port)


@click.command
@options.output("LOG", "A .parquet or .csv file to write.")
@journal
@option("--since", metavar="TIME", help="The first page's time.")
@option("--until", metavar="TIME", help="Stop before this time, instead of where label windows have closed.")
def export(output: Path, **source: Any) -> None:
    """Write a server's journal as a log that `train` and `update` read. The server may be running.

    \b
    Examples:
      clickwise export --data clickwise-data -o served.parquet
      clickwise export --redis redis://cache:6379/0 -o day.parquet --since 2026-03-04 --until 2026-03-05
    """
    from clickwise.serving import export as exporting

    rows = exporting.export(output, **source)
    print(f"Wrote {rows:,} rows to {output}.")


@click.command
@options.output("FILE", "A .parquet or .csv file to write.")
@journal
@option("--since", metavar="TIME", help="The first day, in the model's time zone.")
@option("--until", metavar="TIME", help="Leave out the days from this time on.")
def spend(output: Path, **source: Any) -> None:
    """Write what was shown, clicked and charged, by day, advertiser, campaign and ad. The server may be running.

    \b
    Examples:
      clickwise spend --data clickwise-data -o march.csv --since 2026-03-01 --until 2026-04-01
    """
    from clickwise.serving.spend.report import write_spend

    table = write_spend(output, **source)
    clicks, total = table["charged_clicks"].sum(), table["spend"].sum()
    print(f"Wrote {len(table):,} rows to {output}: {total:,.2f} for {clicks:,} charged clicks.")
