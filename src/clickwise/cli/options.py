"""Arguments and options that several commands take."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from clickwise.errors import UserError

Logs = Annotated[
    list[str], Argument(metavar="LOG...", help="CSV, TSV, Parquet or JSON Lines: files, folders, globs or s3:// URLs.")
]
ModelFolder = Annotated[Path, Argument(metavar="MODEL", help="A folder that `train` or `update` wrote.")]
ConfigFile = Annotated[
    Path | None, Option("--config", metavar="FILE", help="Settings in TOML, such as `clickwise init` writes.")
]
Columns = Annotated[
    list[str] | None, Option("--column", metavar="ROLE=NAME", help="Which column has a role. May be repeated.")
]
Features = Annotated[str, Option(metavar="A,B", help="Further categorical columns, known before the click.")]
Numeric = Annotated[str, Option(metavar="X,Y", help="Further numeric columns, known before the click.")]
Seed = Annotated[int | None, Option(metavar="N", help="One seed gives one result.")]
TestFrom = Annotated[
    str | None, Option(metavar="TIME", help="Report on the rows from this time on, instead of the last eighth.")
]
BaselineColumn = Annotated[
    str | None, Option(metavar="NAME", help="A column with your production model's probability, to compare with.")
]
SkipBadRows = Annotated[bool, Option("--skip-bad-rows", help="Write bad rows aside and go on, instead of stopping.")]
Frozen = Annotated[bool, Option("--frozen", help="Score from the stored state, and learn nothing from the log.")]
Memory = Annotated[str, Option(metavar="SIZE", help="For rows held at once. What does not fit goes to TMPDIR.")]


def role_columns(pairs: list[str] | None) -> dict[str, str]:
    """The mapping that `--column ROLE=NAME` options give."""
    for pair in pairs or ():
        if "=" not in pair:
            raise UserError(f"--column takes ROLE=NAME, such as user=visitor_id, and not '{pair}'.")
    return {role.strip().lower(): name for role, _, name in (pair.partition("=") for pair in pairs or ())}
