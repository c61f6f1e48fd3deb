"""What is to be read of a log's inputs, and what is joined to it. It follows from their headers and the settings."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import polars as pl

from clickwise.errors import UserError
from clickwise.io import deletions, orders, sides
from clickwise.io.columns import find_column, find_layout, key_column, no_column, require
from clickwise.io.convert import Converter
from clickwise.io.files import BAD_ROWS_SUFFIX
from clickwise.io.guesses import JUDGED_IN_EVERY_FILE, event_stream_advice, wrong_guesses
from clickwise.io.inputs import Input
from clickwise.io.outputs import refuse_overwriting
from clickwise.io.store import Store
from clickwise.io.vectors import note_sizes
from clickwise.io.writer import write_table
from clickwise.schema import roles
from clickwise.schema.config import LogConfig
from clickwise.system.progress import logger

_MEANINGS = {"price": "the cost of a click", "weight": "a sampling weight", "user": "the user"}


class ReadingPlan:
    """`need` names canonical columns that must be there, `baseline` a column of probabilities, and `keep` columns to
    pass through untouched, as `keep_unused` does for all that have no other use. `vector_sizes` are a model's.
    """

    def __init__(
        self,
        inputs: list[Input],
        config: LogConfig,
        need: Collection[str] = (),
        baseline: str | None = None,
        keep: Sequence[str] = (),
        keep_unused: bool = False,
        vector_sizes: Mapping[str, int] | None = None,
    ) -> None:
        self.config, self.needs_clicks, self.vector_sizes = config, "click" in need, dict(vector_sizes or {})
        self.name = inputs[0].name + (f" and {len(inputs) - 1} more" if len(inputs) > 1 else "")
        extras = {roles.KEPT_PREFIX + name: name for name in keep} | ({roles.BASELINE: baseline} if baseline else {})
        tables = [sides.read_side_table(table, config) for table in config.tables]
        for (_, facts), table in zip(tables, config.tables, strict=True):
            note_sizes(facts, config.vectors, self.vector_sizes, table.path)
        layouts = _checked_layouts(inputs, config)
        # A log that has its own clicks and their times, as an exported journal does, needs no click log.
        has_clicks = all({"click", "click_time"} <= layout.keys() for layout in layouts)
        click_keys = [key_column(key, config) for key in config.clicks.keys] if config.clicks and not has_clicks else []
        # Nor does one with its own sales need an order table.
        has_sales = all("conversion" in layout for layout in layouts)
        self.order_keys = orders.order_keys(config.conversions, config) if config.conversions and not has_sales else []
        keys = [*(key for key, _ in tables), *click_keys, *self.order_keys]
        # For each input, its own name for each canonical column.
        self.layouts = [
            _with_extras(sides.with_keys(layouts[i], keys, found), extras, found) for i, found in enumerate(inputs)
        ]
        present = {column for layout in self.layouts for column in layout}
        self.tables = [(key, facts) for key, facts in tables if key in present or {*facts.columns} - {key} - present]
        self.click_keys = [] if "click" in present and not set(click_keys) <= present else click_keys
        has_sales = bool(self.order_keys or {*roles.CONVERSION_ROLES} - {*config.listed} & present)
        self.is_of_clicks = has_sales and self.needs_clicks and "click" not in present and not self.click_keys
        if self.is_of_clicks:
            logger.warning("%s has sales and no click column, so each row is taken for a click.", self.name)
        is_labelled = "click" in present or self.click_keys or self.is_of_clicks
        self.has_sales, self.order_keys = has_sales and bool(is_labelled), self.order_keys if is_labelled else []
        joined = {column for key, facts in self.tables for column in facts.columns if column != key}
        listed = [name for name in config.listed if name not in self.vector_sizes]  # A model knows its ads' vectors.
        needed = [
            *need,
            *listed,
            *(key for key, _ in self.tables),
            *self.click_keys,
            *self.order_keys,
            *({"time", "click"} & present),
        ]
        self.layout: dict[str, str] = {}
        self.unused: tuple[str, ...] = ()
        for found, layout in zip(inputs, self.layouts, strict=True):
            made = ["click"] * bool(self.click_keys or self.is_of_clicks) + ["user"] * (
                config.has_sessions and "session" in layout
            )
            if "click" in need and "click" not in (*layout, *made) and (advice := event_stream_advice(found)):
                raise UserError(advice)
            require(needed, {*layout, *joined, *made}, found.names, config, found.name)
            self._check_stated_names(found, layout, joined)
            if "time" not in layout:
                layout.pop("click_time", None)
            self._note_columns(found, layout, keep_unused)
        self.clicks = sides.read_click_log(config.clicks, config) if config.clicks and self.click_keys else None
        self.orders = (
            orders.read_orders(config.conversions, self.order_keys, config)
            if config.conversions and self.order_keys
            else None
        )

    def converted(
        self, index: int, found: Input, memory: int, bad_rows: Store, rows: range | None = None
    ) -> Iterator[pl.DataFrame]:
        """The canonical frames of the input at an index, or of some of its rows. None is empty."""
        converter = Converter(found, self.layouts[index], self.config, memory, self.vector_sizes)
        return filter(len, converter.batches(bad_rows.add if self.config.skip_bad_rows else None, rows))

    def write_aside(self, bad_rows: Store, inputs: list[Input]) -> None:
        if bad_rows.rows:
            path = Path(self.config.bad_rows_folder) / (Path(inputs[0].name).name.replace(" ", "-") + BAD_ROWS_SUFFIX)
            refuse_overwriting(path, [found.name for found in inputs])
            write_table(bad_rows.scan(), path)
            logger.warning("Skipped %d bad rows of %s. They are in %s.", bad_rows.rows, self.name, path)

    def _note_columns(self, found: Input, layout: dict[str, str], keep_unused: bool) -> None:
        used = {name: own for name, own in layout.items() if not name.startswith(roles.KEPT_PREFIX)}
        unused = [name for name in found.names if name not in (*used.values(), deletions.COLUMN, orders.COLUMN)]
        self.layout, self.unused = used | self.layout, tuple(dict.fromkeys((*self.unused, *unused)))
        if keep_unused:
            layout.update({roles.UNUSED_PREFIX + name: name for name in unused if _is_readable(found, name)})

    def _check_stated_names(self, found: Input, layout: dict[str, str], joined: Collection[str]) -> None:
        """A role that the user named must not vanish without a word, though a later log may lack it."""
        if not layout:
            raise no_column("click", found.names, found.name, "None has a known role: name them under [log.columns].")
        for name in (name for name in self.config.vectors if name not in (*layout, *joined)):
            logger.warning("%s has no column '%s', so only ads that the model knows have a vector.", found.name, name)
        for role, name in self.config.columns.items():
            if name and role not in (
                *layout,
                *joined,
                *(() if "click" in layout else roles.OUTCOME_ROLES),
                *roles.CONVERSION_ROLES * (not self.needs_clicks),
            ):
                logger.warning("%s has no column '%s', so it is read without `%s`.", found.name, name, role)


def _checked_layouts(inputs: list[Input], config: LogConfig) -> list[dict[str, str]]:
    """Of the inputs that have the same columns, the first speaks for all."""
    by_names: dict[tuple[str, ...], dict[str, str]] = {}
    for found in inputs:
        if tuple(found.names) in by_names:
            continue
        layout = by_names[tuple(found.names)] = find_layout(found.names, config, found.name)
        for role, why in wrong_guesses(
            found, layout, config, JUDGED_IN_EVERY_FILE + ("user",) * found.is_report
        ).items():
            name = layout.pop(role)
            if role != "time":
                advice = f'If it is, put {role} = "{name}" under [log.columns]'
                logger.warning(
                    "%s: '%s' is not taken for %s, as %s. %s.", found.name, name, _MEANINGS[role], why, advice
                )
    return [dict(by_names[tuple(found.names)]) for found in inputs]


def _is_readable(found: Input, name: str) -> bool:
    with suppress(UserError):
        return found.is_text or found.head([name]) is not None
    return False


def _with_extras(layout: dict[str, str], extras: dict[str, str], found: Input) -> dict[str, str]:
    for column, wanted in extras.items():
        name = find_column(wanted, found.names, found.name) or layout.get(wanted)
        if name is None and column != roles.BASELINE and any(each.startswith(f"{wanted}.") for each in found.names):
            name = wanted  # A whole record.
        if name is None:
            purpose = "the baseline" if column == roles.BASELINE else "a column to keep"
            raise no_column(wanted, found.names, found.name, f"It was named as {purpose}.")
        layout[column] = name
    return layout
