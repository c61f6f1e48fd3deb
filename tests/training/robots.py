"""Simulated sites, robots that visit them, and how far those move the scores that other users get."""

from dataclasses import replace
from datetime import datetime, timedelta
from functools import cached_property

import numpy as np
import polars as pl

import clickwise
from clickwise.simulate import Scenario, simulate

END = datetime(2026, 3, 15)
NOON = END - timedelta(hours=36)


class Site:
    """A training log, then half a day for robots to come in, then pages to score.

    The target is the ad that has `rank` busier ones.
    """

    def __init__(self, rows_a_day, days=8, model="auto", anonymous=False, rank=10):
        log = simulate(Scenario(users=int(rows_a_day / 2.3), days=days, seed=5, end=END)).drop("truth")
        self.log = log = log.with_columns(pl.col("time", "click_time").dt.replace_time_zone(None), weight=1.0)
        self.log = log = log.with_columns(user=pl.lit(None, pl.String)) if anonymous else log
        self.name, self.past = model, log.filter(pl.col("time") < NOON - timedelta(hours=12))
        shown = self.past.group_by("ad").len().sort("len", "ad", descending=True)
        self.ad, self.usual = shown["ad"][rank], {}

    @cached_property
    def model(self):
        return clickwise.train(self.past, model=self.name)

    def visits(self, count, clicked, minutes=30, user="robot", weight=1.0, any_ad=False):
        """One-ad pages from noon on. `user` is an id, None, or a list of ids to draw from."""
        random, rows = np.random.default_rng(0), self.past if any_ad else self.past.filter(ad=self.ad)
        times = pl.Series([NOON + timedelta(minutes=minutes * at / count) for at in range(count)])
        click, users = pl.Series(random.random(count) < clicked), np.resize(np.array(user, object), count).tolist()
        rows = rows[random.integers(len(rows), size=count)].with_columns(
            page=pl.format("visit{}", pl.int_range(count)),
            time=times,
            user=pl.Series(users, dtype=pl.String),
            click=click,
            click_time=pl.when(click).then(times + timedelta(seconds=2)),
            dwell=pl.when(click).then(60),
            weight=weight,
        )
        return rows.cast(dict(self.log.schema))

    def scores(self, visits, until, how):
        """Of real pages after `until`, from a model that met the visits `live`, in `train` or in `update`."""
        day = (
            pl.concat([self.log[len(self.past) :], visits])
            .filter(pl.col("time") < until)
            .sort("time", maintain_order=True)
        )
        if how == "live":
            self.model.catch_up(stream := self.model.start(), day)
            model = replace(self.model, state=stream.state())
        elif how == "update":
            model = clickwise.update(self.model, day)
        else:
            model = clickwise.train(pl.concat([self.past, day]), model=self.name)
        return model.predict(self.probe.with_columns(time=until), frozen=True, position="ML-1")

    @cached_property
    def probe(self):
        rows = pl.concat([self.past.filter(ad=self.ad)[-300:], self.past.filter(pl.col("ad") != self.ad)[-3000:]])
        return rows.drop("click", "click_time", "dwell").with_columns(page=pl.int_range(pl.len()), user=None)

    def moves(self, visits, how="live"):
        """The target's score and the other ads', each over what it is without the visits, a little after the last."""
        until, is_target = (
            visits["time"].dt.truncate("30m").max() + timedelta(minutes=45),
            (self.probe["ad"] == self.ad).to_numpy(),
        )
        if (until, how) not in self.usual:
            self.usual[until, how] = self.scores(visits.clear(), until, how)
        found, usual = self.scores(visits, until, how), self.usual[until, how]
        return tuple(float(found[rows].mean() / usual[rows].mean()) for rows in (is_target, ~is_target))


def fresh_ids(count):
    return [f"fresh{number}" for number in range(count)]


# The arguments of `Site.visits`.
NAMED = {
    "3,000 clicks": {"count": 3000, "clicked": 1},
    "50 clicks": {"count": 50, "clicked": 1},
    "50 clicks in 12 hours": {"count": 50, "clicked": 1, "minutes": 720},
    "5,000 views": {"count": 5000, "clicked": 0},
    "A click with a weight of 1,000,000": {"count": 1, "clicked": 1, "weight": 1e6},
    "A view with a weight of 1,000,000": {"count": 1, "clicked": 0, "weight": 1e6},
    "50,000 views of all ads": {"count": 50_000, "clicked": 0, "minutes": 120, "any_ad": True},
}
ANONYMOUS = {
    "3,000 clicks": {"count": 3000, "clicked": 1, "user": None},
    "3,000 clicks, fresh ids": {"count": 3000, "clicked": 1, "user": fresh_ids(3000)},
    "50 clicks": {"count": 50, "clicked": 1, "user": None},
    "5,000 views, half clicked, in 6 hours": {"count": 5000, "clicked": 0.5, "minutes": 360, "user": None},
    "5,000 views": {"count": 5000, "clicked": 0, "user": None},
    "A click with a weight of 1,000,000": {"count": 1, "clicked": 1, "weight": 1e6, "user": None},
    "50,000 views of all ads": {"count": 50_000, "clicked": 0, "minutes": 120, "any_ad": True, "user": None},
    "50,000 views of all ads, fresh ids": {
        "count": 50_000,
        "clicked": 0,
        "minutes": 120,
        "any_ad": True,
        "user": fresh_ids(50_000),
    },
    "4,000 views of all ads": {"count": 4000, "clicked": 0, "minutes": 120, "any_ad": True, "user": None},
}
