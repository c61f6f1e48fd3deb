"""Two simulated logs that share nothing with `clickwise.simulate`. No default is ever chosen on them."""

from collections.abc import Iterator

import numpy as np
import polars as pl
from scipy.special import expit, ndtr

from benchmarks.cases import TEST_SHARE, Case, split
from clickwise.config import Config
from clickwise.schema.config import LogConfig

START, DAY = 1_770_000_000, 86_400


def skewed(rng: np.random.Generator, values: int, size: int) -> np.ndarray:
    """Some values are far more common than others."""
    weights = rng.lognormal(0, 1.2, values)
    return rng.choice(values, size, p=weights / weights.sum())


def timed(columns: dict[str, np.ndarray]) -> pl.DataFrame:
    return pl.DataFrame(columns).with_columns(time=pl.from_epoch("time").dt.replace_time_zone("UTC"))


def job_board(pages: int = 30_000, slots: int = 5, jobs: int = 6000, trades: int = 60) -> pl.DataFrame:
    """Seekers read down a list and mostly stop at a click. They want their own level, a short trip and good pay."""
    rng, seekers = np.random.default_rng(1), pages // 6
    time, seeker = np.sort(rng.integers(21 * DAY, size=pages)), skewed(rng, seekers, pages)
    trade = np.where(rng.random(pages) < 0.7, skewed(rng, trades, seekers)[seeker], rng.integers(trades, size=pages))
    offered = rng.random((pages, jobs // trades)).argsort(axis=1)[:, :slots]
    job = trade[:, None] + trades * offered
    level, wanted, firm = rng.integers(5, size=jobs), rng.integers(5, size=seekers)[seeker], skewed(rng, 400, jobs)
    premium, usual_pay = rng.normal(0, 0.25, jobs), rng.normal(10.7, 0.5, trades)
    distance, remote = rng.lognormal(2.5, 1, job.shape), rng.random(jobs) < 0.2
    appeal = 2 * premium[job] + rng.normal(0, 0.4, 400)[firm[job]] + rng.normal(0, 0.3, jobs)[job]
    appeal -= 0.6 * np.abs(level[job] - wanted[:, None]) + 0.5 * np.log1p(distance / 10) * ~remote[job]
    tempted = rng.random(job.shape) < expit(appeal + rng.normal(-0.8, 0.5, seekers)[seeker, None])
    leaves = rng.random(job.shape) < np.where(tempted, 0.7, 0.15)
    of_page = {"time": START + time, "page": np.arange(pages), "user": seeker, "query": trade, "experience": wanted}
    of_job = {"ad": job, "advertiser": firm[job], "level": level[job], "remote": remote[job].astype(int)}
    of_job |= {"salary": np.exp(usual_pay[trade, None] + premium[job]).round(-2), "distance": distance}
    of_job |= {"position": 1 + np.indices(job.shape)[1], "click": tempted & (leaves.cumsum(axis=1) == leaves)}
    return timed({k: np.repeat(v, slots) for k, v in of_page.items()} | {k: v.ravel() for k, v in of_job.items()})


def app_network(rows: int = 200_000, apps: int = 500, campaigns: int = 120) -> pl.DataFrame:
    """Banners inside apps: no users or queries, rare clicks, a probit link, and creatives that wear out in days."""
    rng = np.random.default_rng(2)
    time, app = np.sort(rng.integers(14 * DAY, size=rows)), skewed(rng, apps, rows)
    campaign, country, size = skewed(rng, campaigns, rows), skewed(rng, 20, rows), rng.integers(4, size=rows)
    genre, product = rng.integers(12, size=apps)[app], rng.integers(8, size=campaigns)[campaign]
    generation, age = np.divmod(time + rng.integers(3 * DAY, size=campaigns)[campaign], 3 * DAY)
    creative, network = 6 * campaign + generation, rng.integers(3, size=rows)
    score = rng.normal(0, 0.25, apps)[app] + rng.normal(0, 0.2, (12, 8))[genre, product] - 0.1 * age / DAY
    score += rng.normal(0, 0.15, campaigns)[campaign] + rng.normal(0, 0.15, 6 * campaigns)[creative]
    score += 0.2 * np.sin(2 * np.pi * (time / DAY + rng.random(20)[country])) - 0.3 * (network == 0) * (size > 1)
    columns = {"time": START + time, "ad": creative, "campaign": campaign, "country": country, "app": app}
    columns |= {"genre": genre, "product": product, "size": size, "network": network}
    return timed(columns | {"click": rng.random(rows) < ndtr(score - 1.7)})


def world_cases() -> Iterator[Case]:
    jobs = LogConfig(features=("experience", "level", "remote"), numeric=("salary", "distance"))
    yield Case("Job board (simulated)", *split(job_board(), TEST_SHARE), Config(log=jobs))
    apps = LogConfig(features=("app", "genre", "product", "size", "network"))
    yield Case("App network (simulated)", *split(app_network(), TEST_SHARE), Config(log=apps))
