"""Reading impression logs into one canonical form."""
