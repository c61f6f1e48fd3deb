"""Selecting from a catalogue without a server."""

from typing import NamedTuple

from clickwise.retrieval.selection import Wish
from clickwise.retrieval.terms import Query


class Selected(NamedTuple):
    ads: list
    notes: list
    dropped: list


def records(catalogue, rows):
    columns = catalogue.columns(rows, catalogue.fields)
    columns = {field: [None if cell == "" else cell for cell in cells] for field, cells in columns.items()}
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def fields_of(catalogue, ad):
    return records(catalogue, catalogue.rows_of([ad]))[0]


def select(catalogue, text, *, excluded=None, time=0, context=None, **wish):
    query, values = Query(text), tuple((context or {}).get(field, "") for field in catalogue.eligibility.targeted)
    occasion = catalogue.eligibility.occasion(query, time, values, excluded or {})
    found = catalogue.selector.by_query(query, occasion, Wish(**wish))
    return Selected(records(catalogue, found.rows), found.notes, found.dropped)


def ids(catalogue, text, **options):
    return {ad["ad"] for ad in select(catalogue, text, **options).ads}
