"""The command line. Commands import what they need when they run, so that `--help` is quick."""

import importlib.util
import logging
import signal
import sys

import typer

from clickwise.cli import models, simulated
from clickwise.errors import UserError
from clickwise.progress import logger

app = typer.Typer(
    help="""Calibrated click prediction for sponsored search.

    \b
    Examples:
      clickwise demo
      clickwise train log.parquet -o model
      clickwise serve model --ads ads.csv
    """,
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
for command in (
    simulated.demo,
    simulated.simulate,
    models.train,
    models.predict,
    models.evaluate,
    models.update,
):
    app.command()(command)
for _module, _names in {
    "init": ["init"],
    "serve": ["serve", "export"],
    "studies": ["compare", "analyze", "tune", "explain"],
}.items():
    if importlib.util.find_spec(f"clickwise.cli.{_module}"):
        for _name in _names:
            if _command := getattr(importlib.import_module(f"clickwise.cli.{_module}"), _name, None):
                app.command()(_command)


def main() -> None:
    logger.addHandler(logging.StreamHandler())
    logger.setLevel(logging.INFO)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that scratch files are cleaned up.
    try:
        app(prog_name="clickwise")
    except UserError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
