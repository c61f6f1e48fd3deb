"""The error that users see."""


class UserError(ValueError):
    """A mistake that the user can mend. The command line prints it and exits with status 2."""
