"""An ad must not owe its score to where it happened to be shown."""

import numpy as np
import polars as pl
import pytest

import clickwise

PAGES, OTHERS, GOOD = 30_000, 200, 0.25
SEEN = np.array([1, 0.6, 0.3, 0.2])


def twins_log(impressions, follow_quality, randomized=0.0, slots=3, seed=0):
    """`high` and `low` are equally good. Nine times in ten, one is first on its page and the other last."""
    random, page = np.random.default_rng(seed), np.arange(PAGES)
    quality = np.append([GOOD, GOOD], random.uniform(0.05, 0.45, OTHERS - 2))
    ads = random.integers(2, OTHERS, (PAGES, slots))
    if follow_quality:  # So that an ad's usual position is a real clue, but for the twins.
        ads = np.take_along_axis(ads, np.argsort(-quality[ads] + random.normal(0, 0.05, ads.shape)), axis=1)
    twin, usual, shown = page % 2, random.random(PAGES) < 0.9, random.random(PAGES) < 2 * impressions / PAGES
    ads[page[shown], (slots - 1) * np.where(usual, twin, 1 - twin)[shown]] = twin[shown]
    shuffled = random.random(PAGES) < randomized
    ads[shuffled] = random.permuted(ads[shuffled], axis=1)
    chances = quality[ads] * SEEN[:slots]
    clicks = random.random(ads.shape) < chances
    for ad in (0, 1):  # The twins get just the clicks that they are due, so that luck cannot pass for bias.
        clicks[ads == ad] = np.diff(np.floor(np.cumsum(chances[ads == ad])), prepend=0)
    return pl.DataFrame(
        {
            "time": 1_770_000_000 + 20 * np.repeat(page, slots),
            "page": np.repeat(page, slots),
            "user": np.repeat(random.integers(3_000, size=PAGES), slots),
            "ad": np.array(["high", "low", *map(str, range(2, OTHERS))])[ads.ravel()],
            "position": np.tile(1 + np.arange(slots), PAGES),
            "randomized": np.repeat(shuffled, slots),
            "click": clicks.ravel(),
        }
    )


def top_scores(log, name):
    rates = dict(log.group_by("ad").agg(pl.mean("click")).rows())
    assert rates["high"] > 1.5 * rates["low"]
    # Both twins are asked for by the same users.
    users = log["user"].unique(maintain_order=True).head(300)
    candidates = pl.DataFrame({"user": users}).join(pl.DataFrame({"ad": ["high", "low"]}), how="cross")
    model = clickwise.train(log, model=name, config={"trees": {"rounds": 100}})
    scores = candidates.with_columns(pclick=model.predict(candidates, position=1))
    return [scores.filter(ad=ad)["pclick"].mean() for ad in ("high", "low")]


# The impressions of each twin, whether the other ads are ranked by quality, the share of randomised pages, the slots.
CASES = [
    (3_000, False, 0, 3),
    *((impressions, True, 0.1, 3) for impressions in (3_000, 300, 100)),
    *((impressions, True, 0, 3) for impressions in (3_000, 300)),
    (150, True, 0, 4),
]


@pytest.mark.parametrize(
    ("name", "case"), [*(("auto", case) for case in CASES), ("lr", CASES[0]), ("gru+gbdt", CASES[0])]
)
def test_equally_good_ads_get_equal_scores_at_the_top(name, case):
    high, low = top_scores(twins_log(*case), name)
    assert max(high, low) / min(high, low) < 1.1
    assert [high, low] == pytest.approx([GOOD, GOOD], rel=0.15)
