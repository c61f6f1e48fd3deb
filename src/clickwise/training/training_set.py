"""One log made ready for training: checked, split in time, and folded once for each feature set."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from clickwise.config import Config, memory_bytes
from clickwise.errors import UserError
from clickwise.events.discounts import Discounts
from clickwise.features.config import FeatureSet
from clickwise.features.design import design
from clickwise.features.pipeline import Fold
from clickwise.io.leaks import refuse_leaks, refuse_ordered_labels
from clickwise.io.reader import Log, open_log
from clickwise.io.times import parse_time
from clickwise.state.communicator import ALONE, Communicator
from clickwise.system.progress import logger
from clickwise.system.scratch import REUSABLE, salvage, scratch_folder
from clickwise.training.examples import Examples
from clickwise.training.feature_cache import FeatureCache
from clickwise.training.sampling import gather
from clickwise.training.spans import split

# So many unused columns are named.
MAX_NAMED = 12
# So small a share of discounted traffic changes neither the spans nor the design. Ordinary traffic loses some too.
NEGLIGIBLE = 0.02


class TrainingSet:
    """Of one shard's log. Its spans begin at the same moments as the others'."""

    def __init__(
        self,
        log: Log,
        config: Config,
        test_from: str | datetime | None,
        memory: int,
        scratch: Path,
        communicator: Communicator = ALONE,
    ) -> None:
        self.log, self.config, self.memory, self.scratch, self.communicator = log, config, memory, scratch, communicator
        refuse_bad_labels(log, communicator)
        self._test_from = None if test_from is None else parse_time(str(test_from), config.log)
        self._discounts: Discounts | None = None  # Those that the spans and the design allow for.
        self.spans = split(log, Discounts(), self._test_from, communicator)
        rows = f"{communicator.total(log.rows):,}"
        logger.info("Read %s rows of %s, with: %s.", rows, log.name, ", ".join(log.columns))
        if log.unused:
            more = len(log.unused) - MAX_NAMED
            logger.info(
                "Left out, having no role: %s. Add those known before the click with --features, --numeric or "
                "--vectors, or give one a role with --column ROLE=NAME.",
                ", ".join(log.unused[:MAX_NAMED]) + (f" and {more} more" if more > 0 else ""),
            )

    def fold(self, features: FeatureSet, key: str | None = None) -> tuple[FeatureCache, Examples]:
        """With a `key` that names this run, features on disk serve the next such run if this one is killed."""
        room = 0 if features == "linear" else self.memory // 3  # The LR has learned in the fold, and needs few rows.
        compute = partial(self._cache, features, self.memory * 7 // 12 - room)
        cache = self._reusable_cache(compute, key) if key else compute()
        self._allow_for(cache)
        cache.all_discounts.announce()
        data = gather(cache, self.spans, room, self.config.seed, self.config.negative_rate)
        if room and (count := data.count()) < self.communicator.total(cache.credited):
            logger.info(
                "Networks and trees learn from a sample of %s rows, which is what --memory allows. "
                "Counters, user state, the LR and the calibrator learn from all.",
                f"{count:,}",
            )
        return cache, data

    def _cache(self, features: FeatureSet, memory: int) -> FeatureCache:
        """The fold itself finds the robots. Where there are enough to have misled the design, it starts over."""
        log, communicator = self.log, self.communicator
        while True:
            layout = design(log, self.config.features, features, self._discounts, self.spans.validation, communicator)
            cache = FeatureCache(Fold(layout), log, memory, self.scratch, communicator)
            if not self._allow_for(cache):
                return cache
            cache.discard()

    def _allow_for(self, cache: FeatureCache) -> bool:
        """Whether its discounts are the first that matter."""
        if max(cache.all_discounts.shares.values()) <= NEGLIGIBLE or self._discounts:
            return False
        self._discounts = cache.discounts
        self.spans = split(self.log, cache.discounts, self._test_from, self.communicator)
        return True

    def _reusable_cache(self, compute: Callable[[], FeatureCache], key: str) -> FeatureCache:
        salvage(place := self.scratch / f"{key}-{self.communicator.rank}{REUSABLE}", key)
        cache = None
        with suppress(UserError):
            cache = FeatureCache.reopen(place, self.communicator)
        if all(self.communicator.gather(cache is not None)) and cache:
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


def refuse_bad_labels(log: Log, communicator: Communicator = ALONE) -> None:
    shown = pl.col("impressions") if "impressions" in log.columns else 1
    counts = pl.col("weight") > 0 if "weight" in log.columns else True
    kinds = {"click": (pl.col("click") > 0) & counts, "non-click": (pl.col("click") < shown) & counts}
    found = log.scan().select(**{kind: rows.any() for kind, rows in kinds.items()}).collect(engine="streaming")
    found = communicator.pooled(found)
    needed = ["click"] if "conversion" in log.columns else kinds  # Clicks alone can teach conversions.
    for kind in (kind for kind in needed if not found[kind].any()):
        column = log.layout.get("click", "click")
        raise UserError(
            f"{log.name}, column '{column}': no row is a {kind}. Training needs both clicks and non-clicks."
        )
    if communicator.rank == 0:  # They judge by a sample.
        refuse_leaks(log)
        refuse_ordered_labels(log)
