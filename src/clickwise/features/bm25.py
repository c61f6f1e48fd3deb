"""The query's length, and how each of the ad's texts matches it.

BM25 = the sum, over the query's terms, of rarity x count x (k1 + 1) / (count + k1 x (1 - b + b x length / usual)).
"""

from collections.abc import Iterator
from typing import ClassVar, NamedTuple, Self

import numpy as np

from clickwise.events.encoder import Encoder, encode_frame
from clickwise.events.layout import RowLayout
from clickwise.events.records import SCORE, Rows
from clickwise.features.feature import Bind, Chunk, Columns, Feature, Output, Survey, column_records, write
from clickwise.kernels.jit import fixed_kernel, inlined
from clickwise.kernels.record import Record, i4
from clickwise.kernels.scalar import f32, log2, u64
from clickwise.state.stores import Stores

AD_TEXT = ("keyword", "title", "body", "domain")
QUERY_TERMS, RARITIES = 32, 2**16
K1, B = 1.2, 0.75


class Statistics(Record):
    of_query: i4  # The share of the query's terms that the text has,
    of_text: i4  # and their share of the text.
    bm25: i4


class Matching(NamedTuple):
    query: int  # Places among the split fields.
    texts: np.ndarray
    usual_lengths: np.ndarray
    rarity: np.ndarray
    columns: np.ndarray  # Statistics
    total_column: int


def term_rarity(texts: int, holding: np.ndarray) -> np.ndarray:
    """The inverse document frequency of terms, each of which so many of the texts hold."""
    return np.log1p((texts - holding + 0.5) / (holding + 0.5))


@inlined
def span_of(rows: Rows, row: int, field: int) -> slice:
    return slice(rows.spans[u64(row), field, 0], rows.spans[u64(row), field, 1])


@inlined
def bm25(query: np.ndarray, text: np.ndarray, usual_length: float, rarity: np.ndarray) -> tuple[float, float]:
    """A text's BM25, and how many of the query's terms it has. `rarity` goes by a term's low bits."""
    found, score = f32(0), f32(0)
    saturation = f32(K1) * (f32(1 - B) + f32(B) * f32(len(text)) / usual_length)
    for term in query:
        count = 0
        for other in range(u64(len(text))):
            count += text[other] == term
        found += f32(count > 0)
        score += rarity[u64(term & (len(rarity) - 1))] * f32(count) * f32(K1 + 1) / (f32(count) + saturation)
    return score, found


@fixed_kernel
def _match(own: Matching, chunk: Chunk) -> None:
    for index in range(len(chunk.steps)):
        step = chunk.steps[index]
        if step.kind == SCORE:
            query, total = chunk.rows.terms[span_of(chunk.rows, step.row, own.query)][:QUERY_TERMS], f32(0)
            for at in range(len(own.texts)):
                text, columns = chunk.rows.terms[span_of(chunk.rows, step.row, own.texts[at])], own.columns[at]
                score, found = bm25(query, text, own.usual_lengths[at], own.rarity)
                write(chunk.x, step.scored, columns.of_query, found / f32(max(len(query), 1)))
                write(chunk.x, step.scored, columns.of_text, min(found / f32(max(len(text), 1)), f32(1)))
                write(chunk.x, step.scored, columns.bm25, log2(f32(1) + score))
                total += score
            write(chunk.x, step.scored, own.total_column, log2(f32(1) + total))


@fixed_kernel
def _measure(query: int, column: int, chunk: Chunk) -> None:
    for index in range(len(chunk.steps)):
        step = chunk.steps[index]
        if step.kind == SCORE:
            write(
                chunk.x,
                step.scored,
                column,
                log2(1 + len(chunk.rows.terms[span_of(chunk.rows, step.row, query)][:QUERY_TERMS])),
            )


class QueryLength(Feature, frozen=True):
    INPUTS: ClassVar = ("query",)

    def offers(self) -> list[Output]:
        return [Output("query.length", "query")]

    def start(self, layout: RowLayout, columns: Columns, stores: Stores) -> Bind:
        query, column = layout.split_fields.index("query"), columns["query.length"]
        return lambda chunk, _: _measure.bound(query, column, chunk)


class Bm25(Feature, frozen=True):
    usual_lengths: dict[str, float]
    rarity: bytes  # In sixteenths, by a term's low bits.

    @classmethod
    def design(cls, survey: Survey, outputs: tuple[str, ...] = ()) -> Iterator[Self]:
        layout = survey.layout
        if "query" in layout.text and (fields := [field for field in AD_TEXT if field in layout.text]):
            rows = encode_frame(Encoder(layout), survey.sample.select(fields).unique(maintain_order=True))
            lengths = np.diff(rows.spans)[..., 0]
            owners = np.repeat(np.tile(np.arange(len(lengths)), lengths.shape[1]), lengths.T.ravel())
            holding = np.bincount(np.unique(owners * RARITIES + rows.terms % RARITIES) % RARITIES, minlength=RARITIES)
            rarity = np.rint(16 * term_rarity(len(lengths), holding)).astype(np.uint8).tobytes()
            usual = {field: max(float(lengths[:, layout.split_fields.index(field)].mean()), 1) for field in fields}
            each = tuple(f"match.{field}.{name}" for field in fields for name in Statistics.fields)
            yield cls(usual, rarity, outputs=outputs or each)

    @classmethod
    def of_zhang(cls, survey: Survey) -> Iterator[Self]:
        return cls.design(survey, ("bm25",))

    def offers(self) -> Iterator[Output]:
        yield Output("bm25", "bm25", "text match with the query")
        for field in self.usual_lengths:
            for name in Statistics.fields:
                yield Output(f"match.{field}.{name}", f"match.{field}", f"text match of query and {field}")

    def start(self, layout: RowLayout, columns: Columns, stores: Stores) -> Bind:
        fields, place = self.usual_lengths, layout.split_fields.index
        own = Matching(
            place("query"),
            np.array(list(map(place, fields))),
            np.array(list(fields.values()), f32),
            np.frombuffer(self.rarity, np.uint8) / f32(16),
            column_records(columns, (f"match.{field}" for field in fields), Statistics),
            columns["bm25"],
        )
        return lambda chunk, _: _match.bound(own, chunk)
