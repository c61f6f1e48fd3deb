"""Text as hashed stems, so that `boot` finds `Boots`."""

from typing import NamedTuple

import numpy as np
import polars as pl
from Stemmer import Stemmer

from clickwise.events.text import CELL_END, hash_ids, normalise
from clickwise.kernels.jit import inlined

BLOCK = 50_000

AD_TEXT = ("keyword", "title", "body")


class Texts(NamedTuple):
    """Text i is `terms[spans[i, 0] : spans[i, 1]]`."""

    spans: np.ndarray
    terms: np.ndarray


@inlined
def span_at(texts: Texts, index: int) -> slice:
    return slice(texts.spans[index, 0], texts.spans[index, 1])


def _stems(words: list[str]) -> np.ndarray:
    # A stemmer cannot be shared between threads, and a new one costs little.
    return hash_ids(Stemmer("english", 0).stemWords(words)) if words else np.empty(0, np.uint64)


def terms_of(text: str) -> np.ndarray:
    return _stems(normalise(text.replace(CELL_END, "")).split())


def terms_of_each(texts: pl.Series, dtype: type = np.uint64) -> Texts:
    """`terms_of` for a column. Each distinct text is split once. A narrower `dtype` keeps each hash's low bits."""
    distinct, which = _distinct(texts.fill_null(""))
    terms: list[np.ndarray] = [np.empty(0, dtype)]
    ends, count = [np.zeros(1, np.int64)], 0
    for start in range(0, len(distinct), BLOCK):
        joined = normalise(f" {CELL_END} ".join([*distinct[start : start + BLOCK].to_list(), ""]))
        words = pl.Series([joined]).str.split(" ").explode()
        words = words.filter(words != "")
        is_end = words == CELL_END
        vocabulary, word = _distinct(words.filter(~is_end))
        terms.append(_stems(vocabulary.to_list()).astype(dtype)[word])
        places = np.flatnonzero(is_end.to_numpy())
        ends.append(count + places - np.arange(len(places)))
        count += len(word)
    bounds = np.concatenate(ends)
    return Texts(np.column_stack([bounds[which], bounds[which + 1]]), np.concatenate(terms))


def ad_texts(ads: pl.DataFrame) -> Texts:
    """What relevance is judged on."""
    text = pl.concat_str([name for name in AD_TEXT if name in ads.columns], separator=" ", ignore_nulls=True)
    return terms_of_each(ads.select(text).to_series(), np.uint32)


def _distinct(values: pl.Series) -> tuple[pl.Series, np.ndarray]:
    """The distinct values, and the place of each value among them."""
    distinct = values.unique(maintain_order=True)
    return distinct, values.cast(pl.Enum(distinct)).to_physical().to_numpy().astype(np.int64)
