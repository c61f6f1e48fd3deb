"""The features of each feature set, in the order of their columns. Each is designed for the log that it is to read."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from clickwise.features.bayesian_lr import BayesianLr
from clickwise.features.bm25 import Bm25, QueryLength
from clickwise.features.calendar import Calendar
from clickwise.features.codes import Codes
from clickwise.features.coec import Coec
from clickwise.features.components import Components
from clickwise.features.config import FeatureSet
from clickwise.features.factors import Factors
from clickwise.features.feature import Feature, Survey
from clickwise.features.ftrl import Ftrl
from clickwise.features.history import History
from clickwise.features.neighbour_means import NeighbourMean
from clickwise.features.one_hot import OneHot
from clickwise.features.ranks import Ranks
from clickwise.features.relative import Relative


class Listing(NamedTuple):
    designs: list[Callable[[Survey], Iterable[Feature]]]
    # What networks get embeddings of: whole fields, and so many terms of others.
    token_fields: tuple[str, ...] = ()
    token_terms: tuple[tuple[str, int], ...] = ()
    examination: bool = False  # Whether the position prior is learned jointly with the ads' quality.


FEATURE_SETS: dict[FeatureSet, Listing] = {
    "standard": Listing(
        [
            Relative.design,
            BayesianLr.design,
            Factors.design,
            Coec.design,
            History.design,
            NeighbourMean.design,
            Calendar.design,
            QueryLength.design,
            Bm25.design,
            Ranks.design,
            Components.design,
            OneHot.design,
            Codes.design,
        ],
        examination=True,
    ),
    "linear": Listing([Ftrl.design]),
    # The papers' sets list their own, so that no new feature joins a baseline by accident.
    "bing": Listing(
        [
            *(Ftrl.of_ling, Coec.of_ling, History.of_ling),
            *(Calendar.design, QueryLength.design, Bm25.design, Ranks.design, OneHot.of_ling),
        ],
        token_terms=(("query", 6), ("keyword", 4), ("title", 8)),
    ),
    "zhang": Listing([Bm25.of_zhang, History.of_zhang], token_fields=("ad", "user", "query")),
}
