from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from msgspec.structs import replace
from polars.testing import assert_frame_equal

from clickwise.errors import UserError
from clickwise.simulate import Scenario, catalogue, simulate, write_log

END = datetime(2026, 3, 1, tzinfo=UTC)
SMALL = Scenario(users=300, days=4, end=END)
NO_MEMORY = {"dwell_effect": 0, "quick_back_effect": 0, "topic_effect": 0}


@pytest.fixture(scope="module")
def log():
    return simulate(Scenario(end=END))


def test_default_log_is_ordered_and_consistent(log):
    assert 280_000 < log.height < 320_000
    assert log["time"].is_sorted()
    assert END - timedelta(days=14) <= log["time"].min()
    assert max(log["time"].max(), log["click_time"].max()) <= END
    assert not log.select("page", "ad").is_duplicated().any()
    assert not log.select("page", "position").is_duplicated().any()
    assert log.select("page", "time", "user", "query", "randomized").n_unique() == log["page"].n_unique()
    assert log.select("ad", "campaign", "advertiser", "title", "bid").n_unique() == log["ad"].n_unique()
    assert (log["click_time"].is_not_null() == (log["click"] == 1)).all()
    assert log.filter(click=0)["dwell"].is_null().all()
    delay = (log["click_time"] - log["time"]).drop_nulls()
    assert delay.min() >= timedelta(0)
    assert (delay > timedelta(minutes=10)).mean() == pytest.approx(0.03, abs=0.005)
    assert log["user"].is_null().mean() == pytest.approx(0.05, abs=0.01)
    assert log["randomized"].mean() == pytest.approx(0.05, abs=0.01)
    assert log.drop_nulls("user").select("user", "ad").is_duplicated().mean() > 0.3


@pytest.mark.parametrize("group", [pl.col("truth").rank() * 10 // (pl.len() + 1), pl.col("position"), pl.lit(0)])
def test_truth_is_calibrated(log, group):
    truth = pl.col("truth")
    error = (pl.col("click") - truth).sum() / (truth * (1 - truth)).sum().sqrt()
    assert log.with_columns(group=group).group_by("group").agg(z=error)["z"].abs().max() < 3.5


def test_good_ads_get_good_positions_unless_randomised(log):
    def top_over_second(rows):
        return rows.filter(position="ML-1")["truth"].mean() / rows.filter(position="ML-2")["truth"].mean()

    assert top_over_second(log.filter(randomized=True)) == pytest.approx(1 / 0.62, rel=0.1)
    assert top_over_second(log.filter(randomized=False)) > 1.2 / 0.62


def test_matching_text_earns_clicks(log):
    top = log.filter(position="ML-1", randomized=True)
    matches = pl.col("query").str.contains(pl.col("keyword"), literal=True)
    assert top.filter(matches)["truth"].mean() > 1.3 * top.filter(~matches)["truth"].mean()


def test_a_seed_and_an_end_give_one_log():
    assert_frame_equal(simulate(SMALL), simulate(SMALL))
    assert not simulate(SMALL).equals(simulate(replace(SMALL, seed=1)))
    now = simulate(replace(SMALL, end=None))
    assert timedelta(0) <= datetime.now(UTC) - now["time"].max() < timedelta(hours=6)
    assert_frame_equal(now.drop("time", "click_time"), simulate(SMALL).drop("time", "click_time"))


@pytest.mark.parametrize("effect", NO_MEMORY)
def test_each_effect_moves_only_users_with_a_past(effect):
    plain = simulate(replace(SMALL, anonymous_share=0, **NO_MEMORY))
    moved = simulate(replace(SMALL, anonymous_share=0, **NO_MEMORY | {effect: 1}))["truth"] != plain["truth"]
    first_page = plain.select(pl.col("page") == pl.col("page").first().over("user")).to_series()
    assert moved.any()
    assert not (moved & first_page).any()


def test_drift_and_churn():
    log = simulate(replace(SMALL, days=10, drift=-0.2, user_churn=0.2, ad_churn=0.2))
    first, last = log.head(1000), log.tail(1000)
    assert last["truth"].mean() < first["truth"].mean() / 2
    for column in ("user", "ad"):
        assert set(first[column].drop_nulls()).isdisjoint(last[column])


@pytest.mark.parametrize("seed", range(5))
def test_tiny_worlds(seed):
    log = simulate(Scenario(users=1, days=3, ads=1 + 20 * seed, seed=seed))
    assert log.schema == simulate(SMALL).schema
    assert np.isfinite(log["truth"].to_numpy()).all()


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_files_hold_the_log_and_the_ads_of_its_last_day(tmp_path, suffix):
    write_log(SMALL, tmp_path / f"log.{suffix}", tmp_path / "ads.parquet")
    expected = simulate(SMALL)
    if suffix == "csv":
        assert_frame_equal(pl.read_csv(tmp_path / "log.csv", schema=expected.schema), expected)
    else:
        assert_frame_equal(pl.read_parquet(tmp_path / "log.parquet"), expected)
    ads = pl.read_parquet(tmp_path / "ads.parquet")
    assert_frame_equal(ads, catalogue(SMALL))
    assert ads["ad"].n_unique() == SMALL.live_ads
    last_day = expected.filter(pl.col("time") >= END - timedelta(days=1))
    assert last_day.join(ads, on=["ad", "campaign", "advertiser", "keyword", "title", "bid"], how="anti").is_empty()


@pytest.mark.parametrize("bad", [{"users": 0}, {"days": -1}, {"seed": -1}, {"ad_churn": 2}, {"drift": float("nan")}])
def test_bad_settings_are_named(bad):
    with pytest.raises(UserError, match=next(iter(bad))):
        Scenario(**bad)
