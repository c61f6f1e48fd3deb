"""An ad must not owe its score to where it happened to be shown."""

import numpy as np
import polars as pl
import pytest

import clickwise

PAGES, OTHERS, GOOD = 30_000, 200, 0.25
SEEN = np.array([1, 0.6, 0.3])


def missed(reason):
    """A limit that docs/methods.md states. Once it is overcome, the test says so."""
    return pytest.mark.xfail(reason=reason, strict=True, raises=AssertionError)


def twins_log(impressions, follow_quality, randomized=0.0, seed=0):
    """`high` and `low` are equally good. Nine times in ten, one is first on its page and the other last."""
    random, page = np.random.default_rng(seed), np.arange(PAGES)
    quality = np.append([GOOD, GOOD], random.uniform(0.05, 0.45, OTHERS - 2))
    ads = random.integers(2, OTHERS, (PAGES, 3))
    if follow_quality:  # So that an ad's usual position is a real clue, but for the twins.
        ads = np.take_along_axis(ads, np.argsort(-quality[ads] + random.normal(0, 0.05, ads.shape)), axis=1)
    twin, usual, shown = page % 2, random.random(PAGES) < 0.9, random.random(PAGES) < 2 * impressions / PAGES
    ads[page[shown], np.where(usual, 2 * twin, 2 - 2 * twin)[shown]] = twin[shown]
    shuffled = random.random(PAGES) < randomized
    ads[shuffled] = random.permuted(ads[shuffled], axis=1)
    chances = quality[ads] * SEEN
    clicks = random.random(ads.shape) < chances
    for ad in (0, 1):  # The twins get just the clicks that they are due, so that luck cannot pass for bias.
        clicks[ads == ad] = np.diff(np.floor(np.cumsum(chances[ads == ad])), prepend=0)
    return pl.DataFrame(
        {
            "time": 1_770_000_000 + 20 * np.repeat(page, 3),
            "page": np.repeat(page, 3),
            "user": np.repeat(random.integers(3_000, size=PAGES), 3),
            "ad": np.array(["high", "low", *map(str, range(2, OTHERS))])[ads.ravel()],
            "position": np.tile([1, 2, 3], PAGES),
            "randomized": np.repeat(shuffled, 3),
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


@pytest.mark.parametrize(
    ("name", "impressions", "follow_quality", "randomized"),
    [
        *((name, 3_000, False, 0) for name in ("auto", "lr", "gru+gbdt")),
        pytest.param("auto", 3_000, True, 0.1, marks=missed("Position gets some of the credit for quality.")),
        pytest.param("auto", 300, True, 0.1, marks=missed("Position gets some of the credit for quality.")),
        pytest.param("auto", 100, True, 0.1, marks=missed("A young ad is judged partly by where it was shown.")),
    ],
)
def test_equally_good_ads_get_equal_scores_at_the_top(name, impressions, follow_quality, randomized):
    high, low = top_scores(twins_log(impressions, follow_quality, randomized), name)
    assert max(high, low) / min(high, low) < 1.1
    assert [high, low] == pytest.approx([GOOD, GOOD], rel=0.15)


@pytest.mark.parametrize("impressions", [300, 3_000])
def test_without_randomised_pages_a_low_ad_is_not_kept_low(impressions):
    """Position then gets some of the credit for quality. The error must favour the low ad, which corrects it."""
    high, low = top_scores(twins_log(impressions, True), "auto")
    assert 1 / 1.1 < low / high < 1.5
