"""What a log holds: roles, targets, settings, and the rules for values."""
