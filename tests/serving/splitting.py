"""Simulated A/B tests, with users who differ in how often they come and click."""

import numpy as np
import polars as pl

from clickwise.evaluation.experiments import compare_experiments
from clickwise.evaluation.resampling import Resampler
from clickwise.evaluation.scored import Scored
from clickwise.serving.experiments import CHALLENGER, ChallengerRequest, Experiment


def outcome(seed, users, share, lift=0.0, lost=0.0):
    """The challenger's figures, and the split. It may have `lost` some of its users' pages."""
    random, experiment = np.random.default_rng(seed), Experiment("", ChallengerRequest(share=share, salt=str(seed)))
    arms = np.array([experiment.arm_of(f"u{user}") for user in range(users)])
    rates = random.beta(2, 10, users) * (1 + lift * (arms == CHALLENGER))
    user = np.arange(users).repeat(
        random.geometric(0.2, users) * ((arms != CHALLENGER) | (random.random(users) >= lost))
    )
    rows = pl.DataFrame(
        {
            "user": (user + 1).astype(np.uint64),
            "experiment": arms[user],
            "click": random.random(len(user)) < rates[user],
        }
    )
    rows = rows.with_row_index("page").with_columns(impressions=1.0, experiment_split=pl.lit(experiment.split))
    figures, split = compare_experiments(Scored(rows, {}), Resampler(rows["user"].to_numpy(), rows["page"].to_numpy()))
    return figures[CHALLENGER], split
