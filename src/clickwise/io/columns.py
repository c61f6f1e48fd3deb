"""Which of an input's columns is which role or feature."""

from collections.abc import Collection, Sequence

import polars as pl

from clickwise.errors import UserError
from clickwise.io.faults import NOT_TEXT, UNDECODED
from clickwise.schema import roles
from clickwise.schema.config import STRING_ROLES, LogConfig
from clickwise.schema.spellings import plain, usual_role
from clickwise.schema.targets import ASSUMED_DELAY
from clickwise.system.settings import suggestion

# A join key that is neither a role nor a feature.
KEY_PREFIX = "_key:"
# A listed feature can be one of these as well. Listing `rank` or `slot` says that it is not the position.
_ALSO_FEATURES = (*STRING_ROLES, *roles.OUTCOME_ROLES, "time")


def find_column(wanted: str, names: Sequence[str], where: str) -> str | None:
    """The column called `wanted`, whatever its case and spacing."""
    alike = [name for name in names if plain(name) == plain(wanted)]
    if wanted in alike and wanted + "'" not in alike:
        return wanted
    if len(alike) > 1:
        raise UserError(f"{where} has more than one column named like '{wanted}'. Rename or remove all but one.")
    return alike[0] if alike else None


def find_layout(names: Sequence[str], config: LogConfig, where: str) -> dict[str, str]:
    """Each role and listed feature that is there, with the name of its column."""
    layout = {}
    for column, wanted in config.columns.items():
        if wanted and (name := find_column(wanted, names, where)):
            layout[column] = name
    taken = set(layout.values())
    for feature in config.listed:
        if feature not in layout and (name := find_column(feature, names, where)):
            layout[feature] = name
    listed = {layout[feature] for feature in config.listed if feature in layout}
    usual = sorted((found[1], found[0], name) for name in names if name not in taken and (found := usual_role(name)))
    for _, role, name in usual:
        if role in layout or config.columns.get(role) == "" or (name in listed and role not in _ALSO_FEATURES):
            continue
        if role in roles.CONVERSION_ROLES and {*roles.CONVERSION_ROLES} & {*config.listed}:
            continue
        if role == "session" and not config.has_sessions:
            continue
        layout[role] = find_column(role if role in names and plain(role) == plain(name) else name, names, where) or name
    return {column: layout[column] for column in dict.fromkeys((*roles.ROLES, *config.listed)) if column in layout}


def require(
    needed: Collection[str], present: Collection[str], names: Sequence[str], config: LogConfig, where: str
) -> None:
    for column in needed:
        if column in present:
            continue
        wanted = config.columns.get(column) or column.removeprefix(KEY_PREFIX)
        if column in config.listed:
            advice = "It is a listed feature: add it to the log, or train without it."
        elif column in roles.ROLES:
            advice = f'If it has another name, give --column {column}=NAME, or {column} = "NAME" under [log.columns].'
        else:
            advice = "It is the `key` of a side table."
        raise no_column(wanted, names, where, advice)


def no_column(wanted: str, names: Sequence[str], where: str, advice: str) -> UserError:
    some = ", ".join(name[:40] for name in names[:30]) + (", ..." if len(names) > 30 else "")
    if UNDECODED in some:
        advice = f"Its header {NOT_TEXT}"
    return UserError(f"{where} has no column '{wanted}'.{suggestion(wanted, names)} {advice} Its columns are: {some}.")


def sale_time(columns: Collection[str]) -> pl.Expr:
    """Of each canonical row, if it has a sale."""
    clicked_at = pl.coalesce(name for name in ("click_time", "time") if name in columns)
    return pl.coalesce(*["conversion_time"] * ("conversion_time" in columns), clicked_at + ASSUMED_DELAY)


def key_column(key: str, config: LogConfig) -> str:
    return config.canonical(key) or KEY_PREFIX + key
