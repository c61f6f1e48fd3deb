"""The command that looks at a log for the first time."""

from pathlib import Path
from typing import Any

import click
from click import option

from clickwise.cli import options
from clickwise.errors import UserError


@click.command
@options.logs
@options.output("FILE", "Where the settings go. It is never overwritten.", "clickwise.toml")
@option("--config", type=options.PATH, metavar="FILE", help="[log] settings that the log cannot be read without.")
@options.SHARED["columns"]
@options.SHARED["skip_bad_rows"]
def init(logs: tuple[str, ...], output: Path, config: Path | None, **shared: Any) -> None:
    """Check a log, show its health, and propose settings for it.

    Columns that look like outcomes or row ids are left commented out, with the reason.

    \b
    Examples:
      clickwise init log.csv
      clickwise init 'logs/*.csv.gz' --column user=visitor_hash -o search.toml
      clickwise init export.csv --config encoding.toml
    """
    import shlex

    from clickwise.config import make_config
    from clickwise.events.discounts import discounts_of
    from clickwise.features.design import label_window
    from clickwise.io.propose import propose

    stated = make_config(config, **shared)
    try:
        print(propose(logs, output, stated.log, lambda log: discounts_of(log, label_window(log, stated.features))))
    except UserError as error:
        if config is None and "[log" in str(error):
            raise UserError(f"{error} `init` takes such settings from a TOML file: give --config FILE.") from error
        raise
    shown = [log.partition("?")[0] if "://" in log else log for log in logs]  # A signed URL's query is a secret.
    print(f"Next: {shlex.join(['clickwise', 'train', *shown, '--config', str(output), '-o', 'model'])}")
