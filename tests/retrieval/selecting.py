"""Selecting from a catalogue without a server."""

from typing import NamedTuple

from clickwise.retrieval.selection import Wish
from clickwise.retrieval.terms import Query


class Selected(NamedTuple):
    ads: list
    notes: list
    dropped: list


def select(catalogue, text, *, excluded=None, time=0, context=None, **wish):
    query, values = Query(text), tuple((context or {}).get(field, "") for field in catalogue.eligibility.targeted)
    occasion = catalogue.eligibility.occasion(query, time, values, excluded or {})
    found = catalogue.selector.by_query(query, occasion, Wish(**wish))
    return Selected(list(map(catalogue.record, found.rows)), found.notes, found.dropped)


def ids(catalogue, text, **options):
    return {ad["ad"] for ad in select(catalogue, text, **options).ads}
