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
from msgspec.structs import replace

from clickwise.errors import UserError
from clickwise.io import leaks, text
from clickwise.io.faults import NOT_TEXT, UNDECODED, Column
from clickwise.io.guesses import POSITION_WORDS, checked_roles, event_stream_advice
from clickwise.io.health import log_health
from clickwise.io.inputs import find_inputs
from clickwise.io.numbers import Numbers
from clickwise.io.reader import Log, open_log
from clickwise.io.vectors import read_vectors
from clickwise.schema import roles
from clickwise.schema.config import LogConfig
from clickwise.schema.spellings import DATE_NAMES, plain, usual_role, words_of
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
    r"\b(revenue|conversions?|converted|purchased?|orders?|spend|cost|charge|liked?|bounced?|pclick|pctr|propensity)\b"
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
    first = find_inputs(source, config)[0]
    columns, doubts = checked_roles(first, config)
    with open_log(source, replace(config, columns=config.columns | columns), keep_unused=True) as log:
        proposals = _proposals(log)
        settings, health = _settings(log, proposals, doubts), log_health(log)
        if "click" not in log.columns and (to_split := event_stream_advice(first)):
            raise UserError(to_split)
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
        *(("Unsure", doubt) for doubt in doubts.values()),
        ("Features", _some(by_objection.pop("")) or "none proposed"),
        *(("Left out", f"{_some(names)}: {objection}") for objection, names in by_objection.items()),
    ]
    summary = [log.name, *(f"  {label:<11}{value}" for label, value in lines)]
    return "\n".join([*summary, f"Wrote {output}. Check that every feature in it is known before the ad is shown."])


def _some(names: list[str]) -> str:
    return ", ".join(names[:_NAMES_SHOWN]) + (f" and {more} more" if (more := len(names[_NAMES_SHOWN:])) else "")


def _proposals(log: Log) -> list[_Proposal]:
    kept = [name for name in log.scan().collect_schema() if name.startswith(roles.UNUSED_PREFIX)]
    has_clicks = "click" in log.columns
    rows = leaks.sample(log.scan() if has_clicks else log.scan().with_columns(click=0.0), kept)
    proposals = []
    for column in kept:
        name = column.removeprefix(roles.UNUSED_PREFIX)
        try:
            kind, values = _read_as_feature(rows[column].alias(name), log.config)
        except UserError, pl.exceptions.PolarsError:
            proposals.append(_Proposal(name, "features", "its values cannot be read as a feature"))
            continue
        objection = _unfit(name, kind, values, rows[column])
        if not objection and kind != "vectors":
            objection = _as_outcome(name, kind, values, rows)
        proposals.append(_Proposal(name, kind, objection or ("" if has_clicks else "not checked for leaks")))
    return proposals


def _read_as_feature(raw: pl.Series, config: LogConfig) -> tuple[str, pl.Series]:
    if raw.dtype == pl.String and raw.str.contains(UNDECODED, literal=True).any():
        raise UserError(NOT_TEXT)
    if _holds_fractions(raw):
        cells = read_vectors(as_vectors := Column.alone(raw), {}, raw.name)
        if not as_vectors.faults.found:
            return "vectors", cells
    if raw.dtype in (pl.List, pl.Array):
        return "multi", text.multi_texts(Column.alone(raw), config)
    if raw.dtype.is_numeric() or raw.dtype == pl.String:
        [numbers] = Numbers(config.decimal).read([as_numbers := Column.alone(raw)])
        is_padded = raw.dtype == pl.String and raw.str.contains(r"^0\d").any()
        if not (as_numbers.faults.found or is_padded or _ID_WORDS.search(words_of(raw.name))):
            is_count = numbers.n_unique() > _MAX_CATEGORIES_AMONG_NUMBERS and not (numbers.abs() > 1e15).any()
            if is_count or raw.name.lower() == "price" or (numbers != numbers.floor()).any():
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
    if some.dtype != pl.String:
        return False
    is_list = some.str.contains(r"^\s*[\[{(]") | (some.str.count_matches(r"\d[,;|\s]+-?[\d.]") >= 2)
    return bool((is_list & some.str.contains(r"\.\d*[1-9]|(^|\D)-\d")).any())


def _unfit(name: str, kind: str, values: pl.Series, raw: pl.Series) -> str:
    present = values.drop_nulls()
    role = usual_role(name)
    if values.n_unique() <= 1:
        return "the same on every row"
    if name in (*roles.ROLES, roles.ROW, roles.OPENS_PAGE, roles.BASELINE) and (name, kind) != ("price", "numeric"):
        return f'named like a role: list "my_{name}", and put my_{name} = "{name}" under [log.columns]'
    if POSITION_WORDS.search(words_of(name)):
        return "named like the place where the ad was shown, which is not known before the auction"
    if re.search(r"\b(session|visit|request)( id| uuid| key)?$", words_of(name)):
        return "the id of one visit, which later rows will not share"
    if role and role[0] in (*roles.OUTCOME_ROLES, *roles.CONVERSION_ROLES, "impressions"):
        return f"looks like an outcome: named like `{role[0]}`"
    is_date = values.dtype == pl.String and len(present) and present.str.contains(r"^\d{4}-\d\d-\d\d").all()
    if raw.dtype.is_temporal() or is_date or (role and role[0] == "time" and plain(name) not in DATE_NAMES):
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
    return "looks like an outcome or a model's score, by its name" if _OUTCOME_WORDS.search(words_of(name)) else ""


def _settings(log: Log, proposals: list[_Proposal], doubts: dict[str, str]) -> str:
    stated = msgspec.to_builtins(log.config)
    columns = stated.pop("columns", {}) | {name: own for name, own in log.layout.items() if name in roles.ROLES}
    if any(proposal.name == "price" and not proposal.objection for proposal in proposals):
        columns.pop("price", None)  # Listing it says that it is no cost.
    nested = {name: stated.pop(name) for name in ("unknown", "tables", "clicks", "conversions") if name in stated}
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
    lines += [f"# Unsure: {' '.join(doubt.split())}" for doubt in doubts.values()]
    lines += [tomli_w.dumps(columns), tomli_w.dumps({"log": nested}).removeprefix("[log]\n") if nested else ""]
    return "\n".join(lines).rstrip() + "\n"


def _quoted(name: str) -> str:
    return json.dumps(name, ensure_ascii=False).replace("\x7f", "\\u007f")
