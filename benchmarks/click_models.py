"""The contenders of the closed loop. Each gives a candidate's click probability at the top position."""

from collections import Counter
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import polars as pl

import clickwise
from benchmarks.peers import CROSSES, PRIOR_IMPRESSIONS, boosted_trees, rows_to_fit
from clickwise.schema.values import parse_position
from clickwise.serving.journal.entries import CELL_END, Click, Dwell, Page
from clickwise.serving.online_model import OnlineModel
from clickwise.simulate.traffic import POSITIONS
from clickwise.simulate.words import DEVICES, TOPICS

TOP = POSITIONS[0]
PAGE_FIELDS = ("user", "device", "query", "topic")
AD_FIELDS = ("ad", "campaign", "advertiser", "keyword", "title")


class ClickModel:
    """It observes the first week too, and is first trained at that week's end."""

    reads_truth = False

    def __init__(self, seed: int) -> None:
        self.seed = seed

    def pclick(self, candidates: pl.DataFrame) -> np.ndarray:
        raise NotImplementedError

    def observe(self, shown: pl.DataFrame, events: pl.DataFrame) -> None:
        """As a `Ranker` does."""

    def train(self, log: pl.DataFrame) -> None:
        """At midnight, on all that was shown so far."""


class Bids(ClickModel):
    def pclick(self, candidates: pl.DataFrame) -> np.ndarray:
        return np.ones(len(candidates))


class Truth(ClickModel):
    reads_truth = True

    def pclick(self, candidates: pl.DataFrame) -> np.ndarray:
        return candidates["truth"].to_numpy()


class WellInformed(Truth):
    """The truth, give or take 30%."""

    def __init__(self, seed: int) -> None:
        self.rng = np.random.default_rng(seed)

    def pclick(self, candidates: pl.DataFrame) -> np.ndarray:
        return super().pclick(candidates) * self.rng.lognormal(0, 0.3, len(candidates))


class KeyedTable:
    """A row of numbers for each value of a key. They start at 0."""

    def __init__(self, key: tuple[str, ...], width: int) -> None:
        self.key, self.values = key, np.zeros((1024, width))
        self._rows: dict[int, int] = {}

    def find(self, frame: pl.DataFrame) -> np.ndarray:
        rows = self._rows
        found = [rows.setdefault(value, len(rows)) for value in frame[list(self.key)].hash_rows().to_list()]
        if len(rows) > len(self.values):
            self.values = np.pad(self.values, ((0, len(rows)), (0, 0)))
        return np.array(found, np.int64)

    def read(self, frame: pl.DataFrame) -> np.ndarray:
        rows = self.find(frame)
        return self.values[rows]


class SmoothedCounts(ClickModel):
    """Clicks over the clicks expected at their positions: a query and ad's, shrunk to the ad's, shrunk to 1."""

    PRIOR_CLICKS = 2

    def __init__(self, seed: int) -> None:
        # Impressions at each position, and then clicks.
        self.tables = [KeyedTable(key, len(POSITIONS) + 1) for key in (("ad",), ("query", "ad"))]
        self.rates = np.zeros(len(POSITIONS))

    def pclick(self, candidates: pl.DataFrame) -> np.ndarray:
        ratio = np.ones(len(candidates))
        for table in self.tables:
            counts = table.read(candidates)
            ratio = (counts[:, -1] + self.PRIOR_CLICKS) / (counts[:, :-1] @ self.rates + self.PRIOR_CLICKS / ratio)
        return ratio * self.rates[0]

    def observe(self, shown: pl.DataFrame, events: pl.DataFrame) -> None:
        clicks = events.filter(pl.col("dwell").is_null())
        for table in self.tables:
            for frame, column in ((shown, _codes(shown["position"], POSITIONS)), (clicks, -1)):
                rows = table.find(frame)
                np.add.at(table.values, (rows, column), 1)

    def train(self, log: pl.DataFrame) -> None:
        shown, clicked = Counter(log["position"]), Counter(log.filter(click=1)["position"])
        self.rates = np.array([clicked[position] / max(shown[position], 1) for position in POSITIONS])


class CountedLightGbm(ClickModel):
    """The counts and trees of `counted_lightgbm`. The counts are live, and the trees are fitted anew each night."""

    SHOWN, CLICKS, SHOWN_AT, CLICKED_AT, DWELL, RECENT_SHOWN, RECENT_CLICKS = range(7)
    DECAY = 0.5**0.5  # A half-life of two pages.
    USUAL_RATE = 0.05

    def __init__(self, seed: int) -> None:
        keys = [(field,) for field in ("user", "query", *AD_FIELDS)] + list(CROSSES)
        self.tables = [KeyedTable(key, 7) for key in keys]
        self.examples: list[np.ndarray] = []

    def pclick(self, candidates: pl.DataFrame) -> np.ndarray:
        return self.trees.predict(self._features(candidates.with_columns(position=pl.lit(TOP))), num_threads=1)

    def observe(self, shown: pl.DataFrame, events: pl.DataFrame) -> None:
        self.examples.append(self._features(shown))
        is_click, dwell = events["dwell"].is_null().to_numpy(), events["dwell"].drop_nulls().to_numpy()
        for table in self.tables:
            rows, heard = table.find(shown), table.find(events)
            values, clicked = table.values, heard[is_click]
            values[rows, self.RECENT_SHOWN :] *= self.DECAY
            np.add.at(values, (rows[:, None], [self.SHOWN, self.RECENT_SHOWN]), 1)
            np.add.at(values, (clicked[:, None], [self.CLICKS, self.RECENT_CLICKS]), 1)
            values[rows, self.SHOWN_AT], values[clicked, self.CLICKED_AT] = _times(shown), _times(events)[is_click]
            values[heard[~is_click], self.DWELL] = dwell

    def train(self, log: pl.DataFrame) -> None:
        self.trees = boosted_trees(np.vstack(self.examples), log["click"].to_numpy(), rows_to_fit(len(log)), 3)

    def _features(self, frame: pl.DataFrame) -> np.ndarray:
        few = {"position": POSITIONS, "device": list(DEVICES), "topic": TOPICS}
        columns, now = [_codes(frame[name], values) for name, values in few.items()], _times(frame)
        for table in self.tables:
            shown, clicks, shown_at, clicked_at, dwell, recent_shown, recent_clicks = table.read(frame).T
            rate = (clicks + PRIOR_IMPRESSIONS * self.USUAL_RATE) / (shown + PRIOR_IMPRESSIONS)
            columns += [shown, rate, np.where(shown, now - shown_at, np.nan)]
            if "user" in table.key:
                columns += [recent_clicks / np.where(shown, recent_shown, np.nan), np.where(dwell, dwell, np.nan)]
                columns += [np.where(clicks, now - clicked_at, np.nan)]
        return np.column_stack(columns).astype(np.float32)


class Clickwise(ClickModel):
    """The defaults, scored and folded by the server's online model, with an `update` each night."""

    def __init__(self, seed: int) -> None:
        self.seed, self.rows_learned = seed, 0

    def pclick(self, candidates: pl.DataFrame) -> np.ndarray:
        return np.array(self.online.score(list(_pages(candidates)))["pclick"])

    def observe(self, shown: pl.DataFrame, events: pl.DataFrame) -> None:
        if self.rows_learned:
            heard = events.select("page", pl.col("time").to_physical(), "ad", "dwell").iter_rows()
            outcomes = [Click(*row) if dwell is None else Dwell(*row, dwell) for *row, dwell in heard]
            self.online.fold([*_pages(shown), *outcomes])

    def train(self, log: pl.DataFrame) -> None:
        new = log[self.rows_learned :]
        self.model = clickwise.update(self.model, new) if self.rows_learned else clickwise.train(new, seed=self.seed)
        self.online, self.rows_learned = OnlineModel(self.model), len(log)


def _pages(frame: pl.DataFrame) -> Iterator[Page]:
    """As the server's parser would make them."""
    columns = frame.with_columns(pl.col("time").to_physical()).to_dict(as_series=False)
    positions = list(map(parse_position, columns.get("position", ())))
    starts = [*frame["page"].is_first_distinct().arg_true(), len(frame)]
    for first, stop in pairwise(starts):
        shared = {field: columns[field][first] for field in PAGE_FIELDS if columns[field][first]}
        texts = {field: CELL_END.join(columns[field][first:stop]) for field in AD_FIELDS}
        page, time, numbers = columns["page"][first], columns["time"][first], {"bid": columns["bid"][first:stop]}
        yield Page(page, time, stop - first, shared, texts, numbers, positions[first:stop] or None)


def _codes(column: pl.Series, values: list[str]) -> np.ndarray:
    return column.cast(pl.Enum(values)).to_physical().to_numpy()


def _times(frame: pl.DataFrame) -> np.ndarray:
    return frame["time"].to_physical().to_numpy()
