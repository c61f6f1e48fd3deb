"""Questions that a user can ask of her own log and models."""

from clickwise.studies.comparison import compare
from clickwise.studies.explanation import Explanation, explain
from clickwise.studies.order import analyze
from clickwise.studies.tuning import Tuning, tune

__all__ = ["Explanation", "Tuning", "analyze", "compare", "explain", "tune"]
