"""The fold: from a stream of events to features."""
