"""The outcome of a check that warns."""

from nightschool.core.errors import NightschoolError


class DoubtError(NightschoolError):
    """An estimate says that the run may fail. That is reason to warn, and not to stop."""
