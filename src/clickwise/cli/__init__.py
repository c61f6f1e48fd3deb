"""The command line. Commands import what they need when they run, so that `--help` is quick."""

import atexit
import ctypes
import gc
import io
import logging
import os
import signal
import sys

import click

from clickwise.cli import init, models, serve, simulated, studies
from clickwise.errors import UserError
from clickwise.system.progress import logger

M_ARENA_MAX = -8  # From glibc's malloc.h.

COMMANDS = [
    *(simulated.demo, simulated.simulate, init.init),
    *(models.train, models.predict, models.evaluate, models.update),
    *(studies.compare, studies.analyze, studies.tune, studies.explain),
    *(serve.serve, serve.export, serve.spend),
]
for command in COMMANDS:  # Or else the list of commands cuts their summaries short.
    command.short_help = (command.help or "").partition("\n")[0]


class InOrder(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


@click.group(
    cls=InOrder,
    commands=COMMANDS,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110, "show_default": True},
)
def app() -> None:
    """Calibrated click prediction for sponsored search.

    \b
    Examples:
      clickwise demo
      clickwise train log.parquet -o model
      clickwise serve model --ads ads.csv
    """


def run() -> None:
    """The command line, in a process of its own."""
    # Or else the collector walks the libraries' objects again and again while they load, and once more at exit.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Our products are tiny, and its idle threads spin.
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "mallopt"):
        libc.mallopt(M_ARENA_MAX, 1)  # One thread frees what another made, so heaps of their own would lie idle.
    main()


def main() -> None:
    logger.addHandler(logging.StreamHandler())
    logger.setLevel(logging.INFO)
    if isinstance(sys.stdout, io.TextIOWrapper):  # A log's own text may not fit the terminal's encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that scratch files are cleaned up.
    try:
        app(prog_name="clickwise")
    except UserError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
