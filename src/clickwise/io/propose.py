"""`clickwise init`: check a log, and propose the settings to read it with."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import polars as pl
import tomli_w

from clickwise.errors import UserError
from clickwise.io import leaks, text
from clickwise.io.faults import Column
from clickwise.io.numbers import Numbers
from clickwise.io.reader import Log, open_log
from clickwise.io.vectors import read_vectors
from clickwise.schema import roles
from clickwise.schema.config import LogConfig
from clickwise.schema.spellings import usual_role
from clickwise.schema.times import EPOCH, HOUR, MICROSECOND
from clickwise.schema.values import quoted
from clickwise.system.files import staged

_KINDS = {
    "features": "Categories",
    "numeric": "Numbers",
    "multi": "Several values in one field",
    "vectors": "Lists of numbers of one length, such as embeddings",
}
_MAX_CATEGORIES_AMONG_NUMBERS = 30
_NAMES_SHOWN, _CELLS_TO_JUDGE = 12, 100
_OUTCOME_WORDS = re.compile(
    r"\b(revenue|conversions?|converted|purchased?|orders?|spend|cost|liked?|bounced?|pclick|pctr|propensity)\b"
)
_ID_WORDS = re.compile(r"\b(id|uuid|guid|code|zip|key|hash|index|unnamed|row)\b")


@dataclass(frozen=True)
class _Proposal:
    name: str
    kind: str
    objection: str = ""


def propose(
    source: Any, output: Path, config: LogConfig | None = None, discounts: Callable[[Log], Any] | None = None
) -> str:
    """Write settings for `source` to `output`, and return a summary. `config` holds what the user has stated.

    `discounts` says what the traffic guard would discount.
    """
    config = config or LogConfig()
    if output.resolve().exists():
        advice = f"Name another with -o. To start from its settings, give --config {output} too."
        raise UserError(f"{output} exists, and is left as it is. {advice}")
    with open_log(source, config, keep_unused=True) as log:
        proposals = _proposals(log)
        settings, health = _settings(log, proposals), _health(log)
        if discounts and "click" in log.columns:
            health.append(("Discounted", str(discounts(log))))
    with staged(output) as draft:
        draft.write_text(settings, encoding="utf-8")
    by_objection = {"": list(config.listed)}
    for proposal in proposals:
        by_objection.setdefault(proposal.objection, []).append(proposal.name)
    found = (name if name == own else f"{name} ({own})" for name, own in log.layout.items() if name in roles.ROLES)
    lines = [
        *health,
        ("Roles", ", ".join(found)),
        ("Features", _some(by_objection.pop("")) or "none proposed"),
        *(("Left out", f"{_some(names)}: {objection}") for objection, names in by_objection.items()),
    ]
    summary = [log.name, *(f"  {label:<11}{value}" for label, value in lines)]
    return "\n".join([*summary, f"Wrote {output}. Check that every feature in it is known before the ad is shown."])


def _some(names: list[str]) -> str:
    return ", ".join(names[:_NAMES_SHOWN]) + (f" and {more} more" if (more := len(names[_NAMES_SHOWN:])) else "")


def _proposals(log: Log) -> list[_Proposal]:
    kept = [name for name in log.scan().collect_schema() if name.startswith(roles.KEPT_PREFIX)]
    has_clicks = "click" in log.columns
    rows = leaks.sample(log.scan() if has_clicks else log.scan().with_columns(click=0.0), kept)
    proposals = []
    for column in kept:
        name = column.removeprefix(roles.KEPT_PREFIX)
        try:
            kind, values = _read_as_feature(rows[column].alias(name), log.config)
        except UserError:
            proposals.append(_Proposal(name, "features", "its values cannot be read as a feature"))
            continue
        objection = _unfit(name, kind, values, rows[column])
        if not objection and kind != "vectors":
            objection = _as_outcome(name, kind, values, rows)
        proposals.append(_Proposal(name, kind, objection or ("" if has_clicks else "not checked for leaks")))
    return proposals


def _read_as_feature(raw: pl.Series, config: LogConfig) -> tuple[str, pl.Series]:
    if _holds_fractions(raw):
        cells = read_vectors(as_vectors := Column.alone(raw), {}, raw.name)
        if not as_vectors.faults.found:
            return "vectors", cells
    if raw.dtype in (pl.List, pl.Array):
        return "multi", text.multi_texts(Column.alone(raw), config)
    if raw.dtype.is_numeric() or raw.dtype == pl.String:
        [numbers] = Numbers(config.decimal).read([as_numbers := Column.alone(raw)])
        is_padded = raw.dtype == pl.String and raw.str.contains(r"^0\d").any()
        if not (as_numbers.faults.found or is_padded or _ID_WORDS.search(_words(raw.name))):
            is_count = numbers.n_unique() > _MAX_CATEGORIES_AMONG_NUMBERS and not (numbers.abs() > 1e15).any()
            if is_count or (numbers != numbers.floor()).any():
                return "numeric", numbers
    whole = text.texts(as_text := Column.alone(raw), ids=True)
    if as_text.faults.found:
        raise UserError(as_text.faults.first())
    several = text.multi_texts(Column.alone(raw), config)
    items = several.str.split(roles.VALUE_SEPARATOR).explode()
    # Values of a list recur beside other values; the halves of "Paris, France" do not.
    if len(items) > 1.05 * len(whole) and items.n_unique() < whole.n_unique():
        return "multi", several
    return "features", whole


def _holds_fractions(raw: pl.Series) -> bool:
    """Lists of whole numbers are usually ids, unless some are negative, as in a quantised vector."""
    some = raw.drop_nulls().head(_CELLS_TO_JUDGE)
    if isinstance(raw.dtype, pl.List | pl.Array) and raw.dtype.inner.is_numeric():
        some = "[" + some.cast(pl.List(pl.String)).list.join(",") + "]"
    return some.dtype == pl.String and bool(some.str.contains(r"(?s)^\s*\[.*(\.\d*[1-9]|-\d).*\]\s*$").any())


def _unfit(name: str, kind: str, values: pl.Series, raw: pl.Series) -> str:
    present = values.drop_nulls()
    role = usual_role(name)
    if values.n_unique() <= 1:
        return "the same on every row"
    if name in (*roles.ROLES, roles.ROW, roles.OPENS_PAGE, roles.BASELINE):
        return "named like a role"
    if role and role[0] in (*roles.OUTCOME_ROLES, "impressions"):
        return f"looks like an outcome: named like `{role[0]}`"
    is_date = values.dtype == pl.String and len(present) and present.str.contains(r"^\d{4}-\d\d-\d\d").all()
    if raw.dtype.is_temporal() or is_date or (role and role[0] == "time"):
        return "a date or time, which later rows will not share"
    is_unique = len(present) > 0.9 * len(values) and present.n_unique() > 0.98 * len(present)
    if is_unique and (kind == "features" or (kind == "numeric" and _counts_rows(present))):
        return "a row id: nearly every row has its own value"
    return ""


def _counts_rows(numbers: pl.Series) -> bool:
    is_whole = bool((numbers == numbers.floor()).all())
    return is_whole and (numbers.is_sorted() or numbers.n_unique() == len(numbers))


def _as_outcome(name: str, kind: str, values: pl.Series, rows: pl.DataFrame) -> str:
    evidence = leaks.judge(rows, values, multi=kind == "multi")
    is_set = values.ne_missing(values.mode().sort()[0])
    clicks, skips = rows.filter(is_set).select(pl.sum(leaks.CLICKS, leaks.SKIPS)).row(0)
    all_clicks, all_skips = rows.select(pl.sum(leaks.CLICKS, leaks.SKIPS)).row(0)
    # Mostly clicked, and at four times the log's odds, so that a high click rate alone is not enough.
    if 10 <= int(is_set.sum()) < 0.7 * rows.height and clicks > skips and clicks * all_skips > 4 * skips * all_clicks:
        return f"looks like an outcome: {clicks / (clicks + skips):.0%} of the rows where it is set are clicked"
    if evidence.gives_label_away or evidence.rig > 0.35 or evidence.sure_clicks:
        return f"looks like an outcome: alone it predicts the click too well (RIG {evidence.rig:.2f})"
    return "looks like an outcome or a model's score, by its name" if _OUTCOME_WORDS.search(_words(name)) else ""


def _words(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", name).lower()


def _settings(log: Log, proposals: list[_Proposal]) -> str:
    stated = msgspec.to_builtins(log.config)
    columns = stated.pop("columns", {}) | {name: own for name, own in log.layout.items() if name in roles.ROLES}
    nested = {name: stated.pop(name) for name in ("unknown", "tables", "clicks") if name in stated}
    lines = [
        "# Proposed by `clickwise init`. A column is used only if it has a role or is listed as a feature.",
        "[log]",
    ]
    for kind, meaning in _KINDS.items():
        entries = [f"    {_quoted(name)}," for name in stated.pop(kind, ())]
        for proposal in (proposal for proposal in proposals if proposal.kind == kind):
            entry = f"{_quoted(proposal.name)},"
            entries.append(f"    # {entry}  # {proposal.objection}" if proposal.objection else f"    {entry}")
        lines += [f"# {meaning}", *([f"{kind} = [", *entries, "]"] if entries else [f"{kind} = []"])]
    lines += [tomli_w.dumps(stated), '[log.columns]  # role = "column"; "" switches a role off']
    if "click" not in log.columns:
        lines.append('# click = "?"  # Not recognised, and needed to train.')
    lines += [tomli_w.dumps(columns), tomli_w.dumps({"log": nested}).removeprefix("[log]\n") if nested else ""]
    return "\n".join(lines).rstrip() + "\n"


def _quoted(name: str) -> str:
    return json.dumps(name, ensure_ascii=False).replace("\x7f", "\\u007f")


def _health(log: Log) -> list[tuple[str, str]]:
    def total(expression: pl.Expr) -> Any:
        return log.scan().select(expression).collect(engine="streaming").item()

    lines = [("Rows", f"{log.rows:,} on {total(pl.col(roles.OPENS_PAGE).sum()):,} pages")]
    lines += _time_health(log) if "time" in log.columns else [("Span", "no time column, so row order is time")]
    if "click" in log.columns:
        weight = pl.col("weight").cast(pl.Float64) if "weight" in log.columns else pl.lit(1.0, pl.Float64)
        count = pl.col("impressions") if "impressions" in log.columns else pl.col("click") * 0 + 1
        lines.append(("Click rate", f"{total((weight * pl.col('click')).sum() / (weight * count).sum()):.2%}"))
    else:
        lines.append(("Click rate", "no click column was recognised: name it under [log.columns]"))
    lines += _user_health(log) if "user" in log.columns else [("Users", "no user column")]
    distinct = total(pl.struct(pl.exclude(roles.ROW, roles.OPENS_PAGE)).hash().n_unique())
    return [*lines, ("Duplicates", f"{log.rows - distinct:,} rows repeat another")]


def _user_health(log: Log) -> list[tuple[str, str]]:
    users = log.scan().drop_nulls("user").group_by("user").len().collect(engine="streaming")
    lines = [("Users", f"{users.height:,}; {1 - int(users['len'].sum()) / log.rows:.1%} of rows have none")]
    for user, rows in users.top_k(1, by="len").iter_rows():
        if rows > max(log.rows / 100, 100 * log.rows / users.height):
            advice = "If that id means no user, list it under [log.unknown]"
            lines.append(("", f"{quoted(user)} has {rows / log.rows:.1%} of all rows. {advice}"))
    return lines


def _time_health(log: Log) -> list[tuple[str, str]]:
    by_hour = log.scan().group_by(pl.col("time") // HOUR).agg(first=pl.min("time"), last=pl.max("time"))
    hours = (
        by_hour.collect(engine="streaming").sort("first").with_columns(gap=pl.col("first").shift(-1) - pl.col("last"))
    )
    first, last = hours["first"][0], hours["last"][-1]
    gaps = hours.filter(pl.col("gap") > HOUR).sort("gap", descending=True)
    longest = (
        f"; the longest is {gaps['gap'][0] / HOUR:.1f} hours, from {_date(gaps['last'][0])}" if gaps.height else ""
    )
    return [
        ("Span", f"{_date(first)} to {_date(last)} ({(last - first) / roles.DAY:.1f} days)"),
        ("Gaps", f"{gaps.height:,} of over an hour{longest}"),
    ]


def _date(time: int) -> str:
    return f"{EPOCH + time * MICROSECOND:%Y-%m-%d %H:%M} UTC"
