"""From steps to features: one file for each, and the fold that runs them."""

# A saved model may name any feature that a set lists.
from clickwise.features import sets  # noqa: F401
