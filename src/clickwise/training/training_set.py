"""One log made ready for training: checked, split in time, and folded once for each feature set."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from clickwise.config import Config, memory_bytes
from clickwise.errors import UserError
from clickwise.events.discounts import Discounts
from clickwise.events.replay import CHUNK_ROWS
from clickwise.features.config import FeatureSet
from clickwise.features.design import design
from clickwise.features.pipeline import Fold
from clickwise.io.leaks import refuse_leaks, refuse_ordered_labels
from clickwise.io.reader import Log, open_log
from clickwise.io.times import parse_time
from clickwise.schema.roles import OPENS_PAGE
from clickwise.system.progress import logger
from clickwise.system.scratch import REUSABLE, salvage, scratch_folder
from clickwise.training.backend import Backend
from clickwise.training.examples import Examples
from clickwise.training.feature_cache import FeatureCache
from clickwise.training.sampling import Spans, gather

# The share of the rows in the validation span, and in the test span.
LATE_SHARE = 0.125
# So many unused columns are named.
MAX_NAMED = 12
# So small a share of discounted traffic changes neither the spans nor the design.
NEGLIGIBLE = 0.005


class TrainingSet:
    def __init__(self, log: Log, config: Config, test_from: str | datetime | None, memory: int, scratch: Path) -> None:
        self.log, self.config, self.memory, self.scratch = log, config, memory, scratch
        refuse_bad_labels(log)
        self._test_from = None if test_from is None else parse_time(str(test_from), config.log)
        self._discounts = Discounts()  # Those that the spans and the design allow for.
        self.spans = split(log, self._discounts, self._test_from)
        logger.info("Read %s rows of %s, with: %s.", f"{log.rows:,}", log.name, ", ".join(log.columns))
        if log.unused:
            more = len(log.unused) - MAX_NAMED
            logger.info(
                "Left out, having no role: %s. Add those known before the click with --features, --numeric or "
                "--vectors, or give one a role with --column ROLE=NAME.",
                ", ".join(log.unused[:MAX_NAMED]) + (f" and {more} more" if more > 0 else ""),
            )

    def fold(
        self, features: FeatureSet, key: str | None = None, backend: Backend | None = None
    ) -> tuple[FeatureCache, Examples]:
        """With a `key` that names this run, features on disk serve the next such run if this one is killed."""
        backend = backend or Backend()
        room = 0 if features == "linear" else self.memory // 3  # The LR has learned in the fold, and needs few rows.
        compute = partial(backend.run, partial(self._cache, features, backend, self.memory * 7 // 12 - room))
        cache = self._reusable_cache(compute, key) if key else compute()
        self._allow_for(cache.discounts)
        cache.discounts.announce()
        data = gather(cache, self.spans, room, self.config.seed, self.config.negative_rate)
        if room and len(data.labels) < cache.credited:
            logger.info(
                "Networks and trees learn from a sample of %s rows, which is what --memory allows. "
                "Counters, user state, the LR and the calibrator learn from all.",
                f"{len(data.labels):,}",
            )
        return cache, data

    def _cache(self, features: FeatureSet, backend: Backend, memory: int) -> FeatureCache:
        """The fold itself finds the robots. Where there are enough to have misled the design, it starts over."""
        while True:
            fold = Fold(design(self.log, self.config.features, features, self._discounts, self.spans.validation))
            backend.spread(fold)
            cache = FeatureCache(fold, self.log.chunks(CHUNK_ROWS), self.log.rows, memory, self.scratch)
            if not self._allow_for(cache.discounts):
                return cache
            cache.discard()

    def _allow_for(self, discounts: Discounts) -> bool:
        """Whether these are the first that matter."""
        if len(self._discounts.rows) or max(discounts.shares.values()) <= NEGLIGIBLE:
            return False
        self._discounts, self.spans = discounts, split(self.log, discounts, self._test_from)
        return True

    def _reusable_cache(self, compute: Callable[[], FeatureCache], key: str) -> FeatureCache:
        salvage(place := self.scratch / f"{key}{REUSABLE}")
        with suppress(UserError):
            cache = FeatureCache.reopen(place)
            logger.info("Resuming an interrupted training, whose features are already computed.")
            return cache
        shutil.rmtree(place, ignore_errors=True)
        cache = compute()
        cache.folder = cache.folder and cache.folder.rename(place)
        return cache


@contextmanager
def open_training_set(
    source: Any, config: Config, test_from: str | datetime | None, baseline_column: str | None, memory: str | int
) -> Iterator[TrainingSet]:
    budget = memory_bytes(memory)
    with (
        open_log(source, config.log, need=("click",), baseline=baseline_column, memory=budget // 2) as log,
        scratch_folder() as scratch,
    ):
        yield TrainingSet(log, config, test_from, budget, scratch)


def refuse_bad_labels(log: Log) -> None:
    shown = pl.col("impressions") if "impressions" in log.columns else 1
    counts = pl.col("weight") > 0 if "weight" in log.columns else True
    kinds = {"click": (pl.col("click") > 0) & counts, "non-click": (pl.col("click") < shown) & counts}
    found = log.scan().select(**{kind: rows.any() for kind, rows in kinds.items()}).collect(engine="streaming")
    for kind in (kind for kind in kinds if not found[kind].item()):
        column = log.layout.get("click", "click")
        raise UserError(
            f"{log.name}, column '{column}': no row is a {kind}. Training needs both clicks and non-clicks."
        )
    refuse_leaks(log)
    refuse_ordered_labels(log)


def split(log: Log, discounts: Discounts, test_from: int | None) -> Spans:
    """Three spans of whole pages, none empty. Their shares are of the rows that the traffic guard has not refused."""
    place = pl.col("_place")
    starts = log.scan().select(OPENS_PAGE).with_row_index("_place").filter(OPENS_PAGE).select(place)
    first = starts.head(3).collect(engine="streaming").to_series()
    if len(first) < 3:
        raise UserError(f"{log.name} has only {len(first)} pages. Training needs at least 3, and thousands to do well.")

    def page_from(row: int, stop: int) -> int:
        """The first page from this row on that starts before `stop`, or else the last that does."""
        found = starts.filter(place < stop).select(pl.when(place >= row).then(place).min().fill_null(place.max()))
        return found.collect(engine="streaming").item()

    test = discounts.place_of(int((log.rows - len(discounts.refused)) * (1 - LATE_SHARE)))
    if test_from is not None:
        if "time" not in log.columns:
            raise UserError(f"--test-from needs a time column, and {log.name} has none.")
        test = log.scan().select((pl.col("time") < test_from).sum()).collect(engine="streaming").item()
        if not first[2] <= test < log.rows:
            side = "after" if test == log.rows else "before"
            raise UserError(f"--test-from leaves too few rows of {log.name} {side} it.")
    last = page_from(max(test, first[2]), log.rows)
    before = test - int(np.searchsorted(discounts.refused, test))
    validation = discounts.place_of(int(before * (1 - LATE_SHARE / (1 - LATE_SHARE))))
    return Spans(page_from(max(validation, first[1]), last), last)
