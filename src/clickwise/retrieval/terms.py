"""Text as hashed stems, so that `boot` finds `Boots`."""

from array import array
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from clickwise.events.text import CELL_END, UNSPACED, hash_ids
from clickwise.kernels.jit import inlined, kernel
from clickwise.retrieval.languages import ENGLISH, stems
from clickwise.retrieval.spelling import APOSTROPHE, as_characters, as_pairs, fold, readings, without_spaces

BLOCK = 50_000
# The stems of so many words of queries are remembered in each language, if they have no more letters than this.
KNOWN_WORDS, LONGEST_KNOWN = 2**15, 32
_KNOWN_STEMS: defaultdict[str, dict[str, int]] = defaultdict(dict)

AD_TEXT = ("keyword", "title", "body")
# A query's hashed stems. Kernels take these as they are, and they are quicker to make than NumPy's arrays.
type Stems = array[int]


class Texts(NamedTuple):
    """Text i is `terms[spans[i, 0] : spans[i, 1]]`."""

    spans: np.ndarray
    terms: np.ndarray


class Words(NamedTuple):
    """Texts that are split, and can be stemmed in any language."""

    spans: np.ndarray
    numbers: np.ndarray  # Of each word in the vocabulary.
    vocabulary: list[str]

    def stemmed(self, language: str = ENGLISH, dtype: type = np.uint64) -> Texts:
        """As `terms_of` gives them. A narrower `dtype` keeps each hash's low bits."""
        return Texts(self.spans, hashed_stems(self.vocabulary, language).astype(dtype)[self.numbers])


class QueryTerms(NamedTuple):
    """They differ only in scripts without spaces."""

    sequence: Stems  # For exact and phrase match,
    words: Stems  # for relevance and expansion,
    held: Stems  # and all that a broad keyword may have.


@inlined
def span_at(texts: Texts, index: int) -> slice:
    return slice(texts.spans[index, 0], texts.spans[index, 1])


@kernel
def total_length(spans: np.ndarray) -> int:
    """Of some starts and stops. For a request's few, NumPy's own sum takes several times as long."""
    length = 0
    for at in range(len(spans)):
        length += spans[at, 1] - spans[at, 0]
    return length


def hashed_stems(words: list[str], language: str = ENGLISH) -> np.ndarray:
    return hash_ids(stems(words, language)) if words else np.empty(0, np.uint64)


def _query_stems(words: list[str], language: str) -> Stems:
    known = _KNOWN_STEMS[language]
    try:
        return array("Q", [known[word] for word in words])
    except KeyError:
        found = hashed_stems(words, language).tolist()
    if len(known) > KNOWN_WORDS:
        known.clear()
    known.update(pair for pair in zip(words, found, strict=True) if len(pair[0]) <= LONGEST_KNOWN)
    return array("Q", found)


class Query:
    """A query's words, in each reading of its apostrophes."""

    def __init__(self, text: str) -> None:
        self.text = text
        self._terms: dict[str, list[QueryTerms]] = {}

    @cached_property
    def _readings(self) -> list[str]:
        return readings(without_spaces(fold(self.text.replace(CELL_END, ""))))

    def terms(self, language: str = ENGLISH) -> list[QueryTerms]:
        if language not in self._terms:
            self._terms[language] = [self._of(reading, language) for reading in self._readings]
        return self._terms[language]

    @staticmethod
    def _of(reading: str, language: str) -> QueryTerms:
        if reading.isascii() or not UNSPACED.search(reading):
            return QueryTerms(found := _query_stems(reading.split(), language), found, found)
        sequence, pairs = as_characters(reading).split(), as_pairs(reading).split()
        both = _query_stems(pairs + sequence, language)
        return QueryTerms(both[len(pairs) :], both[: len(pairs)], both)


def terms_of(text: str, language: str = ENGLISH) -> np.ndarray:
    """As relevance and broad keywords have them."""
    return hashed_stems(as_pairs(readings(fold(text.replace(CELL_END, "")))[0]).split(), language)


def words_of_each(texts: pl.Series, split: Callable[[str], str] = as_pairs, apostrophe: str = "") -> Words:
    """Each distinct text is split once."""
    distinct, which = _distinct(texts.fill_null(""))
    numbers, vocabularies = [np.empty(0, np.uint32)], [pl.Series(dtype=pl.String)]
    ends, count, listed = [np.zeros(1, np.int64)], 0, 0
    for start in range(0, len(distinct), BLOCK):
        joined = fold(f" {CELL_END} ".join([*distinct[start : start + BLOCK].to_list(), ""]))
        words = pl.Series([split(joined.replace(APOSTROPHE, apostrophe))]).str.split(" ").explode()
        words = words.filter(words != "")
        is_end = words == CELL_END
        vocabulary, word = _distinct(words.filter(~is_end))
        numbers.append(word + listed)
        vocabularies.append(vocabulary)
        places = np.flatnonzero(is_end.to_numpy())
        ends.append(count + places - np.arange(len(places)))
        count, listed = count + len(word), listed + len(vocabulary)
    bounds, (vocabulary, word) = np.concatenate(ends), _distinct(pl.concat(vocabularies))
    return Words(
        np.column_stack([bounds[which], bounds[which + 1]]), word[np.concatenate(numbers)], vocabulary.to_list()
    )


def joined_texts(parts: Sequence[Texts]) -> Texts:
    starts = np.cumsum([0, *(len(part.terms) for part in parts)])
    spans = np.concatenate([part.spans + start for part, start in zip(parts, starts, strict=False)])
    return Texts(spans, np.concatenate([part.terms for part in parts]))


def ad_words(ads: pl.DataFrame) -> Words:
    """What relevance is judged on."""
    text = pl.concat_str([name for name in AD_TEXT if name in ads.columns], separator=" ", ignore_nulls=True)
    return words_of_each(ads.select(text).to_series())


def _distinct(values: pl.Series) -> tuple[pl.Series, np.ndarray]:
    """The distinct values, and the place of each value among them. Like terms, they go by their 64-bit hashes."""
    hashes = values.hash()
    first = hashes.arg_unique()
    places = hashes.replace_strict(hashes.gather(first), np.arange(len(first), dtype=np.uint32), return_dtype=pl.UInt32)
    return values.gather(first), places.to_numpy()
