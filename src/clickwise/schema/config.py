"""The `[log]` table of clickwise.toml: what a user states about her logs.

A model keeps it and reads later logs with it, so a setting that a file plainly does not need gives way to the file.
"""

import zoneinfo
from pathlib import Path
from typing import Annotated, Literal, Self

import msgspec
from msgspec.structs import replace

from clickwise.errors import UserError
from clickwise.schema import roles
from clickwise.schema.spellings import plain, usual_role
from clickwise.schema.targets import CONVERSIONS, MAX_WINDOW_DAYS
from clickwise.system.settings import suggestion

TIME_UNITS = {"s": 1_000_000, "ms": 1_000, "us": 1, "ns": 0.001, "excel": roles.DAY}  # in microseconds
STRING_ROLES = (*roles.ID_ROLES, *roles.CONTEXT_ROLES, *roles.TEXT_ROLES)


class FileConfig(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True, omit_defaults=True):
    """How one kind of file is written."""

    columns: dict[str, str] = {}
    separator: str | None = None
    encoding: str = "utf-8"
    header: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.separator is not None and (len(self.separator.encode()) != 1 or self.separator in '"\r\n'):
            raise UserError('`separator` must be one character, such as ";" or "\\t" (in double quotes).')
        try:
            "".encode(self.encoding)
        except LookupError:
            raise UserError(f"'{self.encoding}' is not an encoding. Try cp1252, utf-16 or shift_jis.") from None


class SideTable(FileConfig, frozen=True, kw_only=True):
    """Facts about ads, users or the like: one row for each value of `key`."""

    path: str
    key: str


class ClickLog(FileConfig, frozen=True, kw_only=True):
    """Clicks kept apart from impressions: one row for each click."""

    path: str
    key: str | tuple[str, ...] = ("page", "ad")

    @property
    def keys(self) -> tuple[str, ...]:
        return (self.key,) if isinstance(self.key, str) else self.key


class OrderLog(FileConfig, frozen=True, kw_only=True):
    """Sales kept apart from clicks: one row for each order."""

    path: str
    key: str | tuple[str, ...] | None = None
    window: Annotated[float, msgspec.Meta(ge=1, le=MAX_WINDOW_DAYS)] | None = None  # Days.


class LogConfig(FileConfig, frozen=True, kw_only=True):
    """Every setting is described in docs/logs.md."""

    features: tuple[str, ...] = ()
    numeric: tuple[str, ...] = ()
    multi: tuple[str, ...] = ()
    vectors: tuple[str, ...] = ()
    trusted: tuple[str, ...] = ()
    decimal: Literal[".", ","] | None = None
    time_format: str | None = None
    time_zone: str = "UTC"
    dwell_unit: Literal["s", "ms", "us", "min"] = "s"
    unknown: dict[str, tuple[str | int | float, ...] | str | int | float] = {}
    multi_separator: str | None = None
    tables: tuple[SideTable, ...] = ()
    clicks: ClickLog | None = None
    conversions: OrderLog | None = None
    skip_bad_rows: bool = False
    bad_rows_folder: str = "."

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_features()
        known = (*roles.ROLES, *self.listed)
        for name in self.columns:
            if name not in known:
                advice = suggestion(name, known) or f' Write ROLE = "column", with one of: {", ".join(known)}.'
                raise UserError(f"'{name}' in `columns` is not a role.{advice}")
        for name in self.unknown:
            if name != "*" and self.canonical(name) is None:
                raise UserError(f"'{name}' in `unknown` is no role and no listed feature.{suggestion(name, known)}")
        if self.time_format is not None and "%" not in self.time_format and self.time_format not in TIME_UNITS:
            raise UserError(
                f'`time_format` must be a pattern like "%d/%m/%Y %H:%M", or one of {", ".join(TIME_UNITS)}.'
            )
        if self.time_zone != "UTC" and self.time_zone not in (zones := zoneinfo.available_timezones()):
            advice = suggestion(self.time_zone, zones) or " Give a name such as Europe/Berlin."
            raise UserError(f"`time_zone` '{self.time_zone}' is not known.{advice}")
        for name in {*self.listed} & {*roles.CONVERSION_ROLES} if self.conversions else ():
            raise UserError(f"'{name}' comes from [log.conversions], so it cannot be a feature.")
        if self.multi_separator == "":
            raise UserError("`multi_separator` is empty.")

    def _check_features(self) -> None:
        allowed = {
            "features": (*STRING_ROLES, "experiment"),
            "numeric": (*roles.CONTEXT_ROLES, "bid", "price"),
            "multi": STRING_ROLES,
            "vectors": (),
        }
        for setting, permitted in allowed.items():
            for name in getattr(self, setting):
                if self.listed.count(name) > 1:
                    raise UserError(
                        f"'{name}' is listed more than once in `features`, `numeric`, `multi` and `vectors`."
                    )
                if not name or name in (roles.ROW, roles.OPENS_PAGE, roles.BASELINE):
                    raise UserError(f"'{name}' cannot be the name of a feature.")
                if name in roles.ROLES and name not in (*permitted, "session", "click_price", *roles.CONVERSION_ROLES):
                    raise UserError(
                        f"'{name}' is a role, so it cannot be in `{setting}`: take it out. If your column means "
                        f'something else, list "my_{name}", and put my_{name} = "{name}" under [log.columns].'
                    )

    @property
    def listed(self) -> tuple[str, ...]:
        """Every listed feature."""
        return (*self.features, *self.numeric, *self.multi, *self.vectors)

    @property
    def has_sessions(self) -> bool:
        """Whether `session` is the role, which stands in for a missing user, and not a feature or switched off."""
        return "session" not in self.listed and self.columns.get("session", self.columns.get("user")) != ""

    @property
    def conversion_window(self) -> int:
        stated = self.conversions and self.conversions.window
        return int(stated * roles.DAY) if stated else CONVERSIONS.window

    def without_conversions(self) -> Self:
        off = dict.fromkeys((role for role in roles.CONVERSION_ROLES if role not in self.listed), "")
        return replace(self, columns=self.columns | off, conversions=None)

    def canonical(self, name: str) -> str | None:
        """The role or listed feature that a setting means by `name`, which may be the file's name for it."""
        if name in self.listed or (name in roles.ROLES and name != "session"):
            return name
        for column, spelt in (*self.columns.items(), *zip(self.listed, self.listed, strict=True)):
            if plain(spelt) == plain(name):
                return column
        usual = usual_role(name)
        return usual[0] if usual and (usual[0] != "session" or self.has_sessions) else None

    def relative_to(self, folder: Path) -> Self:
        """The same settings, with the paths of side tables taken as relative to `folder`."""

        def resolved(path: str) -> str:
            return path if "://" in path else str((folder / Path(path).expanduser()).absolute())

        return replace(
            self,
            tables=tuple(replace(table, path=resolved(table.path)) for table in self.tables),
            clicks=self.clicks and replace(self.clicks, path=resolved(self.clicks.path)),
            conversions=self.conversions and replace(self.conversions, path=resolved(self.conversions.path)),
            bad_rows_folder="." if self.bad_rows_folder == "." else resolved(self.bad_rows_folder),
        )
