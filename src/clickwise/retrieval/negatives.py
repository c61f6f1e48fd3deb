"""Negative keywords: those that a query matches, and whether a row's owners have any of them.

Each has a number, and two of 64 bits by that. A row has the bits of its owners' negative keywords, as in a Bloom
filter, and a query's are chained by their first bits, so few pairs of the two need to be looked up.
"""

import numpy as np
import polars as pl

from clickwise.kernels.jit import fixed_kernel, inlined
from clickwise.kernels.record import Record, i4, u8
from clickwise.kernels.scalar import mix, trailing_zeros, u64
from clickwise.retrieval.ads import OWNERS, Ads
from clickwise.retrieval.index import KIND, LANGUAGE, MATCH_TYPES, KeywordIndex
from clickwise.retrieval.owners import holds, owner_keys, table_of
from clickwise.retrieval.terms import KNOWN_WORDS, LONGEST_KNOWN, Query, total_length
from clickwise.schema.limits import MAX_TERMS

BITS = 64


class Link(Record):
    """The first `BITS` only start the chains."""

    number: i4
    next: i4  # 0 at the end.


NO_LINKS = np.zeros(0, Link)


@fixed_kernel
def _chain(numbers: np.ndarray, ranges: np.ndarray, links: np.ndarray) -> None:
    free = BITS
    for at in range(len(ranges)):
        for number in numbers[ranges[at, 0] : ranges[at, 1]]:
            links[free].number, links[free].next = number, links[number % BITS].next
            links[number % BITS].next, free = free, free + 1


@inlined
def _bits(number: u8) -> u8:
    return u64(1) << number % u64(BITS) | u64(1) << (number + number // u64(BITS) + u64(1)) % u64(BITS)


@inlined
def barring_negative(bits: u8, owners: np.ndarray, links: np.ndarray, holders: np.ndarray) -> int:
    """The number of a negative keyword that the query matches and one of these owners has, or -1."""
    left = bits
    while left != u64(0) and len(links):
        at, left = links[trailing_zeros(left)].next, left & (left - u64(1))
        while at:
            number, at = links[at].number, links[at].next
            if _bits(u64(number)) & ~bits == u64(0):
                for owner in owners:
                    if holds(holders, mix(owner, u64(number)) | u64(1)):
                        return number
    return -1


class Negatives:
    """`holders` is a table with a key for each negative keyword of each owner."""

    def __init__(self, ads: Ads) -> None:
        self._keywords = ads.negatives.select("keyword", KIND).unique().sort(pl.all()).with_row_index("number")
        held = ads.negatives.join(self._keywords, on=["keyword", KIND]).sort("owner")
        keys = np.concatenate([owner_keys(at, held.filter(owner=at)["id"].to_list()) for at in range(len(OWNERS))])
        numbers = held["number"].to_numpy().astype(u64)
        self.holders = table_of(mix.py_func(keys, numbers) | u64(1))
        bits = pl.DataFrame({"key": keys, "bits": _bits.py_func(numbers)})
        self._bits = bits.group_by("key").agg(pl.col("bits").bitwise_or())
        self._index = KeywordIndex(self._keywords.join(ads.rows.select(LANGUAGE).unique(), how="cross"))
        self._first_terms, self._harmless_words = set(self._index.first_terms.tolist()), set[str]()
        self._links(np.empty((0, 2), np.int32))  # So that no request waits for the kernels to load.

    def __len__(self) -> int:
        return len(self._keywords)

    def bits_of(self, owners: np.ndarray) -> np.ndarray:
        found = pl.DataFrame({"key": owners}).join(self._bits, on="key", how="left", maintain_order="left")
        return found["bits"].fill_null(0).to_numpy()

    def matching(self, query: Query) -> np.ndarray:
        """As `Link`s."""
        if self._is_harmless(query) or not len(ranges := self._index.ranges(query, {}, MAX_TERMS)):
            return NO_LINKS
        return self._links(ranges)

    def describe(self, number: int) -> str:
        _, keyword, kind = self._keywords.row(number)
        return f"{MATCH_TYPES[kind]} match of '{keyword}'"

    def _links(self, ranges: np.ndarray) -> np.ndarray:
        links = np.zeros(BITS + total_length(ranges), Link.dtype)
        _chain(self._index.numbers, ranges, links)
        return links

    def _is_harmless(self, query: Query) -> bool:
        """Most queries hold no word that a negative keyword starts with."""
        words = query.text.split()
        if self._harmless_words.issuperset(words):
            return True
        for language in self._index.languages:
            for terms in query.terms(language):
                if not self._first_terms.isdisjoint(terms.held):
                    return False
        if len(self._harmless_words) > KNOWN_WORDS:
            self._harmless_words.clear()
        if query.text.isascii():  # In some other scripts, a term may span a space.
            self._harmless_words.update(word for word in words if len(word) <= LONGEST_KNOWN)
        return True
