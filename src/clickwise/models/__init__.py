"""The stages that turn features into a click probability."""

# Each kind of stage registers itself, and a saved model may name any of them.
from clickwise.models import ensembles, linear, network, trees  # noqa: F401
