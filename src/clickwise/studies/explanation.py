"""`explain`: what moved one prediction."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import msgspec
import numpy as np
import polars as pl
from scipy.special import expit, logit

from clickwise.api.model import Location, Model, load
from clickwise.api.scoring import forget
from clickwise.config import DEFAULT_MEMORY
from clickwise.errors import UserError
from clickwise.evaluation.sections import Cell, Table
from clickwise.events.records import IN_TURN, Batch
from clickwise.events.replay import CHUNK_ROWS
from clickwise.features.feature import Trait
from clickwise.features.layout import Layout
from clickwise.features.pipeline import peek_frames, replay
from clickwise.models.influence import (
    ABOVE,
    EMBEDDINGS,
    POSITION,
    STATE,
    contributions,
    stateless,
)
from clickwise.models.stream import Scorer
from clickwise.schema.roles import OPENS_PAGE, ROW, position_name

CALIBRATOR = "(calibrator)"
MEANINGS = {
    EMBEDDINGS: "embeddings of ids and terms",
    POSITION: "position, against the top one",
    STATE: "the recurrent state from earlier pages",
    ABOVE: "the ads above it on the page",
    CALIBRATOR: "the calibrator's correction",
}
REMEMBERED_PAGES = (0, 1, 2, 4, 8, 16, 32)
MAX_SHOWN, MAX_CHARACTERS = 12, 60


class Cause(msgspec.Struct, frozen=True):
    name: str
    meaning: str
    log_odds: float
    is_history: bool


class Explanation(msgspec.Struct, frozen=True):
    """The log odds of `typical`, plus those of all `causes`, are the log odds of `pclick`."""

    row: int
    fields: dict[str, Any]
    pclick: float  # As `predict` gives it.
    typical: float  # For the model's recent rows at the top position, with no recurrent state.
    causes: list[Cause]  # The strongest first.
    without_history: float | None  # With no history features and no recurrent state. None if neither moved it.
    by_pages: dict[int, float]  # With a recurrent state made of only so many of the user's last pages in this log.
    in_sample: bool

    def __str__(self) -> str:
        # repr keeps a log's control characters away from the terminal.
        fields = ", ".join(f"{name} {str(value)[:MAX_CHARACTERS]!r}" for name, value in self.fields.items())
        rows: list[list[Cell]] = [[cause.meaning, cause.log_odds] for cause in self.causes[:MAX_SHOWN]]
        if rest := self.causes[MAX_SHOWN:]:
            rows.append([f"{len(rest)} more", sum(cause.log_odds for cause in rest)])
        rows = [[meaning, move, f"x{np.exp(move):.2f}"] for meaning, move in rows]  # type: ignore[arg-type]
        table = Table("", ["What moved it", "Log odds", "Odds"], rows, ["", "+.3f", ""])
        lines = [
            f"Row {self.row}: {fields}",
            f"pClick is {self.pclick:.4f}, against {self.typical:.4f} for a typical row.",
        ]
        lines += ["The row comes before the model's cut-off, so the model knows its click."] * self.in_sample
        lines += ["", table.plain()]
        if self.without_history is not None:
            history = sum(cause.log_odds for cause in self.causes if cause.is_history)
            lines += ["", f"The user's history gives {history:+.3f} of this in all."]
            lines += [f"With no history at all, pClick would be {self.without_history:.4f}."]
        if self.by_pages:
            steps = ", ".join(f"{pages}: {pclick:.4f}" for pages, pclick in self.by_pages.items())
            lines += [f"With a recurrent state made of the user's last pages alone: {steps}."]
        return "\n".join(lines)


def explain(
    model: Model | Location,
    log: Any,
    row: int,
    *,
    frozen: bool = False,
    columns: Mapping[str, str] | None = None,
    memory: str | int = DEFAULT_MEMORY,
) -> Explanation:
    """Why `model.predict(log)[row]` is what it is. The options are those of `predict`."""
    model = model if isinstance(model, Model) else load(model)
    layout, stream = model.layout, model.start()
    scorer = stream.scorer
    with model.open(log, frozen=frozen, columns=columns, memory=memory) as opened:
        if not 0 <= row < opened.rows:
            raise UserError(f"{opened.name} has no row {row}. Its rows are 0 to {opened.rows - 1}.")
        seen, page = model.seen(stream, opened), deque(_up_to(opened.chunks(CHUNK_ROWS), row), maxlen=1)[0]
        place, in_sample = int(page[ROW].index_of(row) or 0), bool(seen.mask(page)[0])
        forget(stream, model.new_deletions(opened))
        fields, history = _fields(page.row(place, named=True), layout), list[Batch]()
        still = frozen or in_sample or "click" not in opened.columns
        frames = iter([page]) if still else _up_to(seen.frames(opened, False), row)
        for frame, folded in (peek_frames if still else replay)(stream.fold, frames):
            if row not in frame[ROW]:
                scorer.fold(folded)
                if "user" in fields:
                    history.append(folded.batch.take(np.flatnonzero(frame["user"].eq_missing(fields["user"]))))

    # The stages' state is still as it was before the page.
    batch = folded.batch
    above = batch.take(np.arange(0 if batch.context["order"][place] == IN_TURN else place, place + 1))
    typical = batch._replace(x=model.kept["x"], tokens=model.kept["tokens"])
    start, moves = contributions(scorer.stage, layout, above, typical)
    histories = {output.family for output in layout.outputs if output.traits & Trait.HISTORY}
    meanings = {each.name if each.traits & Trait.TERM else each.family: each.meaning for each in layout.outputs[::-1]}
    bare = above.x.copy()
    bare[:, layout.columns_with(Trait.HISTORY)] = 0
    stranger = scorer.stage.score(stateless(above._replace(x=bare)), advance=False).logit[-1]
    pclick = float((scorer.peek(batch).run() if still else scorer.fold(folded).pclick)[place])
    shift = moves[CALIBRATOR] = float(logit(pclick) - start - sum(moves.values()))
    causes = [
        Cause(name, (meanings | MEANINGS).get(name) or name, move, name in histories or name == STATE)
        for name, move in sorted(moves.items(), key=lambda item: -abs(item[1]))
        if abs(move) > 1e-6
    ]
    without = float(expit(stranger + shift)) if any(cause.is_history for cause in causes) else None
    by_pages = {pages: float(expit(score + shift)) for pages, score in _by_pages(scorer, history, above)}
    return Explanation(row, fields, pclick, float(expit(start)), causes, without, by_pages, in_sample)


def _up_to(frames: Iterable[pl.DataFrame], row: int) -> Iterator[pl.DataFrame]:
    """The frames before this row's page, and then the page as a frame of its own."""
    for frame in frames:
        if (place := frame[ROW].index_of(row)) is None:
            yield frame
            continue
        starts = np.append(np.flatnonzero(frame[OPENS_PAGE]), len(frame))
        first, stop = starts[starts <= place][-1], starts[starts > place][0]
        yield from [frame[:first]] * bool(first)
        yield frame[first:stop]
        return


def _fields(values: dict[str, Any], layout: Layout) -> dict[str, Any]:
    fields = {name: values[name] for name in layout.fields if values[name] is not None}
    return fields | ({} if values.get("position") is None else {"position": position_name(values["position"])})


def _by_pages(scorer: Scorer, history: list[Batch], above: Batch) -> Iterator[tuple[int, float]]:
    """The row's logit with a state made of the user's last pages alone, while every feature stays as it is."""
    follows_user = any(network.shape.sequence.startswith("user") for network in scorer.networks)
    if not history or not follows_user:
        return
    rows = Batch(*map(np.concatenate, zip(*history, above, strict=True)))
    starts = np.unique(rows.context["page"], return_index=True)[1][::-1]
    for pages in sorted({min(pages, len(starts) - 1) for pages in REMEMBERED_PAGES} if len(starts) > 1 else ()):
        recent = rows.take(np.arange(starts[pages], len(rows.x)))
        yield pages, float(scorer.stage.fresh().score(recent, advance=True).logit[-1])
