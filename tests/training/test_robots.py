"""No one user, row or burst moves the scores that others get, and real change is still learned."""

import re
from datetime import timedelta

import numpy as np
import polars as pl
import pytest

import clickwise
from clickwise.events.discounts import discounts_of
from clickwise.features.config import LABEL_WINDOW, FeatureConfig
from clickwise.features.design import design
from clickwise.features.factors import Factors
from clickwise.io.reader import open_log
from clickwise.schema.config import LogConfig
from clickwise.serving import Engine
from clickwise.serving.http.metrics import Metrics
from tests.serving.traffic import events_of, read_metrics
from tests.training.robots import ANONYMOUS, NAMED, NOON, Site, fresh_ids


@pytest.fixture(scope="module")
def site():
    return Site(10_000, days=6)


def discounts(frame):
    with open_log(frame, LogConfig()) as log:
        return discounts_of(log, LABEL_WINDOW)


@pytest.mark.parametrize("robot", NAMED)
def test_a_named_robot_moves_no_score(site, robot):
    its_ad, others = site.moves(site.visits(**NAMED[robot]))
    assert its_ad == pytest.approx(1, abs=0.1) and others == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize("robot", ANONYMOUS)
def test_an_anonymous_burst_moves_scores_little(site, robot):
    its_ad, others = site.moves(site.visits(**ANONYMOUS[robot]))
    assert 1 / 1.5 < its_ad < 1.5 and others == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize("how", ["train", "update"])
@pytest.mark.parametrize(
    "robot", [NAMED["3,000 clicks"], NAMED["A click with a weight of 1,000,000"], ANONYMOUS["5,000 views"]]
)
def test_training_does_not_learn_from_a_robot(site, robot, how):
    its_ad, others = site.moves(site.visits(**robot), how)
    assert its_ad == pytest.approx(1, abs=0.1) and others == pytest.approx(1, abs=0.03)


def test_a_robot_larger_than_the_site_changes_neither_the_report_nor_query_expansion(site):
    log = site.log.filter(pl.col("time") < NOON + timedelta(hours=1))
    clean, robbed = (
        clickwise.train(pl.concat([log, site.visits(60_000, 1)[:count]]), model="lr") for count in (0, 60_000)
    )
    rigs = [model.report.metrics["models"]["lr"]["rig"] for model in (clean, robbed)]
    assert rigs[1] == pytest.approx(rigs[0], abs=0.002)
    assert robbed.matching["pairs"]["clicks"].max() == pytest.approx(clean.matching["pairs"]["clicks"].max(), rel=0.01)
    assert re.search(r"Discounted 5\d\.\d\d% of impressions and 9\d\.\d\d% of clicks", " ".join(robbed.report.notes))


def test_refused_rows_do_not_size_a_learner(site):
    log = site.log.filter(pl.col("time") < NOON + timedelta(hours=1))
    with open_log(pl.concat([log, site.visits(3 * len(log), 1)]), LogConfig()) as robbed:
        layout = design(robbed, FeatureConfig(), "standard", discounts_of(robbed, LABEL_WINDOW))
    (factors,) = (feature for feature in layout.features if isinstance(feature, Factors))
    assert 2**factors.bits <= len(log)


def test_a_robot_does_not_decide_the_release_check(site):
    later = site.log[len(site.past) :]
    clean, robbed = (site.model.evaluate(pl.concat([later, site.visits(3000, 1)[:count]])) for count in (0, 3000))
    for figure in ("rig", "predicted_over_actual"):
        found, usual = (report.metrics["models"]["auto"][figure] for report in (robbed, clean))
        assert found == pytest.approx(usual, abs=0.01)


def test_metrics_count_what_was_discounted(site):
    visits = pl.concat(
        [site.visits(200, 1, minutes=5), site.log.filter(pl.col("time") > NOON + timedelta(hours=1))[:1]]
    )
    with Engine(site.model) as engine:
        engine.events(events_of(visits.drop("weight")))
        found = read_metrics(Metrics(engine).text().decode())
    assert found["discounted_total impressions"] == found["discounted_total clicks"] == 200


@pytest.mark.parametrize("who", ["known users", "fresh ids", "anonymous"])
def test_an_ad_that_many_people_start_to_click_rises_within_a_day(site, who):
    known = site.past["user"].drop_nulls().unique().sort()[:600].to_list()
    users = {"known users": known, "fresh ids": fresh_ids(600), "anonymous": None}[who]
    assert site.moves(site.visits(600, 0.6, minutes=23 * 60, user=users))[0] > 2


@pytest.mark.parametrize("anonymous", [False, True])
def test_a_doubling_of_all_clicks_is_not_discounted(site, anonymous):
    log = site.log.drop("click_time", "dwell", *["user"] * anonymous)
    extra = (pl.col("time") > NOON) & pl.Series(np.random.default_rng(0).random(len(log)) < log["click"].mean())
    assert discounts(log.with_columns(click=(pl.col("click") > 0) | extra)).shares["clicks"] < 0.01


def test_real_large_rows_and_heavy_users_count_in_full(site):
    random, log = np.random.default_rng(0), site.log.drop("click_time", "dwell")
    by_day = log.group_by(pl.col("time").dt.truncate("6h"), "advertiser", maintain_order=True).agg(
        impressions=100 * pl.len(), click=100 * pl.col("click").sum()
    )
    sampled = log.filter((pl.col("click") > 0) | pl.Series(random.random(len(log)) < 0.1))
    logs = {
        "merged": by_day.rename({"advertiser": "ad"}),
        "weighted": sampled.with_columns(weight=pl.when(pl.col("click") > 0).then(1).otherwise(10)),
        "few users": log.drop("page").with_columns(user=pl.Series(random.integers(80, size=len(log)))),
        "one id for all guests": log.with_columns(
            user=pl.when(pl.col("user").hash() % 2 == 0).then("user").otherwise(pl.lit("guest"))
        ),
    }
    found = {name: discounts(log) for name, log in logs.items()}
    assert {
        name: str(cut) for name, cut in found.items() if max(cut.shares["impressions"], cut.shares["clicks"]) > 0.02
    } == {}
