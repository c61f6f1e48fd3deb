"""Features of a row alone: how the ad's text matches the query, the calendar, small categories and numbers."""

import math
from typing import Any

import numpy as np

from clickwise.events.records import SCORE, Rows
from clickwise.features.keyed import write
from clickwise.features.layout import MATCH_STATISTICS, Layout
from clickwise.kernels.jit import inlined, kernel
from clickwise.kernels.scalar import f32, log2, u64
from clickwise.schema.roles import DAY

QUERY_TERMS = 32
BM25_K1, BM25_B = 1.2, 0.75
CATEGORY = np.dtype([("id", "u8"), ("field", "u4"), ("column", "i4")])


def term_rarity(texts: int, holding: np.ndarray) -> np.ndarray:
    """BM25's inverse document frequency of terms, each of which so many of the texts hold."""
    return np.log1p((texts - holding + 0.5) / (holding + 0.5))


@inlined
def bm25(query: Any, text: Any, usual_length: float, rarity: Any) -> tuple[float, float]:
    """A text's BM25, and how many of the query's terms it has. `rarity` goes by a term's low bits."""
    found, score = f32(0), f32(0)
    saturation = f32(BM25_K1) * (f32(1 - BM25_B) + f32(BM25_B) * f32(len(text)) / usual_length)
    for term in range(len(query)):
        count = f32(0)
        for other in range(len(text)):
            count += f32(text[other] == query[term])
        found += f32(count > 0)
        score += rarity[u64(query[term] & (len(rarity) - 1))] * count * f32(BM25_K1 + 1) / (count + saturation)
    return score, found


@inlined
def _match(query: Any, text: Any, usual_length: float, rarity: Any, columns: Any, x: Any, row: int) -> float:
    """Write how one text matches the query, and give its BM25."""
    score, found = bm25(query, text, usual_length, rarity)
    write(x, row, columns[0], found / f32(max(len(query), 1)))
    write(x, row, columns[1], min(found / f32(max(len(text), 1)), f32(1)))
    write(x, row, columns[2], log2(f32(1) + score))
    return score


@kernel
def _run(
    columns: Any, categories: Any, matches: Any, lengths: Any, rarity: Any, numeric: Any,
    facts: Any, ids: Any, numbers: Any, spans: Any, terms: Any, steps: Any, x: Any,
) -> None:  # fmt: skip
    query_field = columns[5]
    for index in range(len(steps)):
        if steps[index].kind != SCORE:
            continue
        row, out = u64(steps[index].row), steps[index].scored
        if columns[0] >= 0:
            angle = f32(facts[row].time % DAY) * f32(2 * math.pi / DAY)
            write(x, out, columns[0], math.sin(angle))
            write(x, out, columns[1], math.cos(angle))
            write(x, out, columns[2], f32((facts[row].time // DAY + 3) % 7 >= 5))  # 1970 began on a Thursday.
        for at in range(len(categories)):
            write(x, out, categories[at].column, f32(ids[row, categories[at].field] == categories[at].id))
        for field in range(len(numeric)):
            missing = math.isnan(numbers[row, field])
            write(x, out, numeric[field, 0], f32(0.5) if missing else numbers[row, field])
            write(x, out, numeric[field, 1], f32(missing))
        if query_field >= 0:
            query, score = terms[spans[row, query_field, 0] : spans[row, query_field, 1]][:QUERY_TERMS], f32(0)
            for field in range(len(lengths)):
                if lengths[field] > 0:
                    text = terms[spans[row, field, 0] : spans[row, field, 1]]
                    score += _match(query, text, lengths[field], rarity, matches[field], x, out)
            write(x, out, columns[3], log2(1 + len(query)))
            write(x, out, columns[4], log2(f32(1) + score))


class Content:
    def __init__(self, layout: Layout) -> None:
        named = ("hour.sin", "hour.cos", "weekend", "query.length", "bm25")
        query = layout.split_fields.index("query") if "query" in layout.split_fields else -1
        categories = [(id_, layout.fields.index(field), layout.column(name)) for name, field, id_ in layout.categories]
        self.tables = (
            np.array([*map(layout.column, named), query], np.int32),
            np.array(categories, CATEGORY),
            layout.column_grid([f"match.{field}" for field in layout.split_fields], MATCH_STATISTICS),
            np.array([layout.text_lengths.get(field, 0) for field in layout.split_fields], f32),
            np.frombuffer(layout.term_rarity, np.uint8) / f32(16),
            layout.column_grid(list(layout.knots), ("rank", "missing")),
        )

    def run(self, rows: Rows, steps: np.ndarray, x: np.ndarray) -> None:
        _run(*self.tables, *rows, steps, x)
