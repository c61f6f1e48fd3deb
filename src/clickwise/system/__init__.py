"""Files, scratch space, settings and progress messages."""
