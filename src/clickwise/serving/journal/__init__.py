"""The journal of events, in SQLite or in Redis."""
