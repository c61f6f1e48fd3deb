"""What the conversion model reads of a row, and the key by which a sale finds its click."""

from typing import Any

import numpy as np

from clickwise.events.layout import RowLayout
from clickwise.events.records import Rows
from clickwise.kernels.jit import inlined, kernel
from clickwise.kernels.record import Record, i4
from clickwise.kernels.scalar import mix, u64

BITS, TERMS = 21, 4
# An input's value is kept in one byte, as so many parts of 1.
UNIT = 100
BIAS, ID, CROSS, TERM, NUMBER, COMPONENT = range(6)
CROSSES = (("query", "ad"), ("topic", "advertiser"))


class Source(Record):
    """Of one input. Those of a group share a prior."""

    kind: i4
    first: i4
    second: i4
    group: i4


def sources_of(layout: RowLayout) -> np.ndarray:
    """Each field's id comes right after the bias, in the layout's order."""
    fields = layout.fields
    groups: list[list[tuple[int, ...]]] = [[(BIAS, 0, 0)]]
    groups += [[(ID, at, 0)] for at in range(len(fields))]
    groups += [[(CROSS, *map(fields.index, pair))] for pair in CROSSES if {*pair} <= {*fields}]
    groups += [[(TERM, at, term) for term in range(TERMS)] for at in range(len(layout.split_fields))]
    groups += [[(NUMBER, at, 0)] for at in range(len(layout.knots))]
    groups += [[(COMPONENT, at, 0) for at in range(sum(each.width for each in layout.vectors.values()))]]
    return np.array([(*source, number) for number, group in enumerate(groups) for source in group], Source)


@inlined
def place_of(group: Any, value: Any) -> Any:
    return mix(mix(1, u64(group)), value) >> u64(64 - BITS)


@kernel
def _place_each(group: int, ids: np.ndarray) -> None:
    for at in range(len(ids)):
        ids[at] = place_of(group, ids[at])


def places_of(group: int, ids: np.ndarray) -> np.ndarray:
    _place_each(group, places := ids.astype(u64))
    return places


@inlined
def expand(sources: np.ndarray, rows: Rows, row: int, places: np.ndarray, values: np.ndarray, out: int) -> None:
    for at in range(len(sources)):
        source, key, value = sources[at], u64(at), 1.0
        if source.kind == ID:
            key = rows.ids[row, source.first]
        elif source.kind == CROSS:
            key = mix(rows.ids[row, source.first], rows.ids[row, source.second])
        elif source.kind == TERM:
            term = rows.spans[row, source.first, 0] + source.second
            key, value = (u64(rows.terms[term]), 0.5) if term < rows.spans[row, source.first, 1] else (key, 0.0)
        elif source.kind == NUMBER:
            value = 0.0 if np.isnan(rows.numbers[row, source.first]) else 2 * rows.numbers[row, source.first] - 1
        elif source.kind == COMPONENT:
            value = rows.vectors[row, source.first] / 3
        places[out, at], values[out, at] = place_of(source.group, key), min(max(value, -1.0), 1.0) * UNIT


@inlined
def sale_key(rows: Rows, row: int, ad_field: int) -> Any:
    """As the label join's, of the page and the ad. A row without a page id goes by its time and all its fields."""
    page = rows.facts[row].page
    if page == u64(0):
        page = mix(2, u64(rows.facts[row].time))
        for field in range(rows.ids.shape[1]):
            page = mix(page, rows.ids[row, field])
    return mix(mix(1, page), rows.ids[row, ad_field] if ad_field >= 0 else u64(0)) | u64(1)


@kernel
def _describe(
    sources: np.ndarray, rows: Rows, ad_field: int, places: np.ndarray, values: np.ndarray, keys: np.ndarray
) -> None:
    for row in range(len(keys)):
        expand(sources, rows, row, places, values, row)
        keys[row] = sale_key(rows, row, ad_field)


def describe(layout: RowLayout, rows: Rows) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The places and the values of each row's inputs, and its key."""
    shape = len(rows.facts), len(sources := sources_of(layout))
    found = np.empty(shape, np.uint32), np.empty(shape, np.int8), np.empty(shape[0], u64)
    _describe(sources, rows, layout.field_or_none("ad"), *found)
    return found
