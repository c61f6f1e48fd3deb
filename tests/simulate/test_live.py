from copy import deepcopy
from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from msgspec.structs import replace
from polars.testing import assert_frame_equal

from clickwise.errors import UserError
from clickwise.simulate import NOT_SHOWN, Live, Scenario, simulate

END = datetime(2026, 3, 1, tzinfo=UTC)
SMALL = Scenario(users=1500, ads=300, days=2, ad_churn=0.3, late_click_share=0.3, end=END)
EXAMINATION = {"ML-1": 1.0, "ML-2": 0.62, "ML-3": 0.44}


class TopThree:
    def __init__(self, column):
        self.column, self.candidates, self.shown, self.events = column, [], [], []

    def choose(self, candidates):
        self.candidates.append(candidates)
        rank = pl.col(self.column).rank("ordinal", descending=True).over("page").cast(pl.Int64) - 1
        return candidates.select(pl.when(rank < 3).then(rank).otherwise(NOT_SHOWN)).to_series().to_numpy()

    def observe(self, shown, events):
        self.shown.append(shown)
        self.events.append(events.with_columns(step=len(self.events)))


@pytest.fixture(scope="module")
def played():
    """A day by bids, and then a day by bids in one world and by the truth in its copy."""
    live, by_bid, by_truth = Live(SMALL), TopThree("bid"), TopThree("truth")
    live.play_day(by_bid)
    other = deepcopy(live)
    live.play_day(by_bid)
    other.play_day(by_truth)
    return live, by_bid, other, by_truth


def test_the_log_holds_what_was_chosen_at_the_truth_that_was_offered(played):
    live, ranker, *_ = played
    log, candidates = live.log(), pl.concat(ranker.candidates)
    assert log.schema == simulate(replace(SMALL, users=1)).drop("randomized").schema
    assert_frame_equal(log.select(ranker.shown[0].columns), pl.concat(ranker.shown))
    best = candidates.group_by("page", maintain_order=True).agg(pl.col("bid").sort(descending=True).head(3))
    assert log["bid"].to_list() == best.explode("bid")["bid"].to_list()
    both = log.join(candidates, on=["page", "ad"])
    examined = both["position"].replace_strict(EXAMINATION, return_dtype=pl.Float64)
    np.testing.assert_allclose(both["truth"], examined * both["truth_right"])
    assert log["click"].sum() == pytest.approx(log["truth"].sum(), abs=3.5 * log["truth"].sum() ** 0.5)


def test_a_ranker_hears_of_each_click_and_return_once_and_in_its_own_step(played):
    live, ranker, *_ = played
    log, events = live.log(), pl.concat(ranker.events)
    clicks = log.filter(click=1).select("page", "ad", time="click_time")
    heard = events.filter(pl.col("dwell").is_null())
    assert_frame_equal(heard.select(clicks.columns), clicks, check_row_order=False)
    columns = ["page", "ad", "dwell"]
    assert_frame_equal(events[columns].drop_nulls(), log[columns].drop_nulls(), check_row_order=False)
    steps = (events["time"] - (END - timedelta(days=2))).dt.total_microseconds() / 900e6
    assert (steps.ceil() - 1 == events["step"]).all() and events["time"].is_sorted()


def test_rankers_meet_the_same_candidates_with_the_same_luck(played):
    live, by_bid, other, by_truth = played
    second_day = pl.col("time") >= END - timedelta(days=1)
    offered = pl.concat(by_bid.candidates).drop("truth")
    assert_frame_equal(offered.filter(second_day), pl.concat(by_truth.candidates).drop("truth"))
    assert len(set(offered.filter(second_day)["ad"]) - set(offered.filter(~second_day)["ad"])) > 60
    ours, theirs = live.log().filter(second_day), other.log().filter(second_day)
    likelier = ours.filter(click=1).join(theirs, on=["page", "ad"]).filter(pl.col("truth_right") >= pl.col("truth"))
    assert len(likelier) > 20 and (likelier["click_time"] == likelier["click_time_right"]).fill_null(False).all()
    assert theirs["truth"].sum() > 1.3 * ours["truth"].sum()


@pytest.mark.parametrize("position", [0, 6, -2, 0.5])
def test_impossible_pages_are_refused(position):
    ranker = TopThree("bid")
    ranker.choose = lambda candidates: np.full(len(candidates), position)
    with pytest.raises(UserError, match="A ranker"):
        Live(SMALL).play_day(ranker)


def test_a_world_without_pages_plays_its_days_and_no_more():
    live = Live(Scenario(users=1, days=1, seed=1))
    with pytest.raises(UserError, match="no log"):
        live.log()
    live.play_day(TopThree("bid"))
    assert live.log().is_empty()
    with pytest.raises(UserError, match="have been played"):
        live.play_day(TopThree("bid"))
