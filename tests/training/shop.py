"""A simulated shop whose sales come late. The truth is known for every row."""

from datetime import UTC, datetime

import numpy as np
import polars as pl

START = datetime(2026, 3, 1, tzinfo=UTC)
DAY = 86_400_000_000


class Shop:
    def __init__(self, seed, ads=300, users=5000, delay_days=5, log_odds=-2.6):
        self.random = random = np.random.default_rng(seed)
        self.campaign, self.delay_days = np.arange(ads) % max(ads // 10, 1), delay_days
        self.quality = log_odds + random.normal(0, 0.5, ads) + random.normal(0, 0.6, ads)[self.campaign]
        self.keenness, self.value = random.normal(0, 0.4, users), random.lognormal(3.5, 0.7, ads)

    def chance(self, user, ad, is_phone):
        return 1 / (1 + np.exp(-(self.quality[ad] + self.keenness[user] - 0.5 * is_phone)))

    def log(self, pages, days, first_day=0, click_rate=0.3):
        """One ad on each page. A sale is there however late it comes."""
        random = self.random
        time = np.sort(random.integers(first_day * DAY, (first_day + days) * DAY, pages)) + int(START.timestamp() * 1e6)
        user, ad, is_phone = (
            random.integers(count, size=pages) for count in (len(self.keenness), len(self.quality), 2)
        )
        click, truth = random.random(pages) < click_rate, self.chance(user, ad, is_phone)
        delay, clicked_at = (
            random.exponential(self.delay_days * DAY, pages).astype(int),
            time + random.integers(10**7, size=pages),
        )
        sold = pl.Series(click & (random.random(pages) < truth) & (delay < 30 * DAY))

        def moment(times):
            return pl.Series(times).cast(pl.Datetime("us", "UTC"))

        return pl.select(
            time=moment(time),
            page=pl.format("p{}-{}", pl.lit(first_day), pl.int_range(pages)),
            user=pl.format("u{}", pl.Series(user)),
            device=pl.Series(np.where(is_phone, "phone", "desktop")),
            ad=pl.format("a{}", pl.Series(ad)),
            campaign=pl.format("c{}", pl.Series(self.campaign[ad])),
            price=0.5,
            click=pl.Series(click).cast(pl.Int8),
            click_time=pl.when(pl.Series(click)).then(moment(clicked_at)),
            conversion=sold.cast(pl.Int8),
            conversion_time=pl.when(sold).then(moment(clicked_at + delay)),
            conversion_value=pl.when(sold).then(
                pl.Series(self.value[ad] * random.lognormal(-0.125, 0.5, pages)).round(2)
            ),
            truth=truth,
            true_value=self.value[ad],
        )


def as_known(log, time):
    """Without the sales that come after a time."""
    is_known = pl.col("conversion_time") <= time
    return log.with_columns(
        pl.when(is_known).then(pl.col("conversion_time", "conversion_value")),
        conversion=is_known.fill_null(False).cast(pl.Int8),
    )
