"""The commands that serve a model, and that turn what it served into a log."""

from pathlib import Path
from typing import Annotated

from typer import Option

from clickwise.cli import options

DEFAULT_DATA = Path("clickwise-data")
Data = Annotated[
    Path | None, Option(metavar="DIR", help="The folder of the journal and snapshots.", show_default=str(DEFAULT_DATA))
]
Redis = Annotated[
    str | None, Option(metavar="URL", envvar="CLICKWISE_REDIS", help="A Redis whose journal all replicas share.")
]


def serve(
    model: options.ModelFolder,
    host: Annotated[str, Option(metavar="H", help="Any but loopback needs CLICKWISE_TOKEN.")] = "127.0.0.1",
    port: Annotated[int, Option(metavar="N", min=0, max=65_535, help="0 takes a free one.")] = 8000,
    data: Data = None,
    ads: Annotated[
        str | None, Option(metavar="CATALOGUE", help="Ads, keywords and bids. It is read again when it changes.")
    ] = None,
    catch_up: Annotated[
        list[str] | None, Option(metavar="LOG", help="What happened between training and now. May be repeated.")
    ] = None,
    redis: Redis = None,
    candidates: Annotated[int, Option(metavar="N", min=1, max=1000, help="The most ads to select for a query.")] = 50,
    relevance: Annotated[float, Option(metavar="X", min=0, max=1, help="The least relevance of a selected ad.")] = 0.15,
    randomize: Annotated[
        float, Option(metavar="SHARE", min=0, max=1, help="The share of pages to shuffle, to measure position bias.")
    ] = 0.0,
    language: Annotated[
        str, Option(metavar="A,B", help="The languages of keywords whose row gives none, such as de,fr.")
    ] = "en",
    expansion: Annotated[
        bool, Option(help="Whether broad keywords also match the words that a query expands to.")
    ] = True,
    reserve: Annotated[float, Option(metavar="X", min=0, help="The least price of any click.")] = 0.0,
    challenger: Annotated[Path | None, Option(metavar="MODEL", help="Another model, to test on some users.")] = None,
    share: Annotated[float, Option(metavar="X", min=0, max=1, help="The challenger's share of the users.")] = 0.1,
    challenger_reserve: Annotated[float | None, Option(metavar="X", min=0, help="In place of --reserve.")] = None,
    challenger_threshold: Annotated[float | None, Option(metavar="X", min=0, help="Its least bid x pClick.")] = None,
    retention: Annotated[float, Option(metavar="DAYS", min=1, help="How long the journal keeps events.")] = 14.0,
    snapshot_every: Annotated[float, Option(metavar="SECONDS", min=0.01, help="The time between snapshots.")] = 300.0,
    allow_event_loss: Annotated[
        bool,
        Option(
            "--allow-event-loss",
            envvar="CLICKWISE_ALLOW_EVENT_LOSS",
            help="Accept a Redis that may lose or evict events.",
        ),
    ] = False,
) -> None:
    """Serve click predictions and auctions over HTTP, and keep learning from events.

    \b
    Examples:
      clickwise serve model --ads ads.csv
      clickwise serve model --catch-up yesterday.parquet --data /var/lib/clickwise
      CLICKWISE_TOKEN=... clickwise serve model --host 0.0.0.0 --redis redis://cache:6379/0
    """
    from clickwise.serving import Engine
    from clickwise.serving.http import server

    def start() -> Engine:
        return Engine(
            model,
            data=data if data or redis else DEFAULT_DATA,
            redis=redis or None,
            ads=ads,
            catch_up=catch_up or None,
            candidates=candidates,
            relevance=relevance,
            randomize=randomize,
            language=language,
            expansion=expansion,
            reserve=reserve,
            challenger=challenger,
            share=share,
            challenger_reserve=challenger_reserve,
            challenger_threshold=challenger_threshold,
            retention_days=retention,
            snapshot_seconds=snapshot_every,
            allow_event_loss=allow_event_loss,
        )

    server.serve(start, host, port)


def export(
    output: Annotated[Path, Option("--output", "-o", metavar="LOG", help="A .parquet or .csv file to write.")],
    data: Data = None,
    redis: Redis = None,
    since: Annotated[str | None, Option(metavar="TIME", help="The first page's time.")] = None,
    until: Annotated[
        str | None, Option(metavar="TIME", help="Stop before this time, instead of where label windows have closed.")
    ] = None,
) -> None:
    """Write a server's journal as a log that `train` and `update` read. The server may be running.

    \b
    Examples:
      clickwise export --data clickwise-data -o served.parquet
      clickwise export --redis redis://cache:6379/0 -o day.parquet --since 2026-03-04 --until 2026-03-05
    """
    from clickwise.serving import export as exporting

    folder = data if data or redis else DEFAULT_DATA
    rows = exporting.export(output, data=folder, redis=redis or None, since=since, until=until)
    print(f"Wrote {rows:,} rows to {output}.")


def spend(
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="A .parquet or .csv file to write.")],
    data: Data = None,
    redis: Redis = None,
    since: Annotated[str | None, Option(metavar="TIME", help="The first day, in the model's time zone.")] = None,
    until: Annotated[str | None, Option(metavar="TIME", help="Leave out the days from this time on.")] = None,
) -> None:
    """Write what was shown, clicked and charged, by day, advertiser, campaign and ad. The server may be running.

    \b
    Examples:
      clickwise spend --data clickwise-data -o march.csv --since 2026-03-01 --until 2026-04-01
    """
    from clickwise.serving.spend.report import write_spend

    folder = data if data or redis else DEFAULT_DATA
    table = write_spend(output, data=folder, redis=redis or None, since=since, until=until)
    clicks, total = table["charged_clicks"].sum(), table["spend"].sum()
    print(f"Wrote {len(table):,} rows to {output}: {total:,.2f} for {clicks:,} charged clicks.")
