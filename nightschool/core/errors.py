"""Expected failures. Each message is a sentence or two: the cause, then the cure."""


class NightschoolError(Exception):
    """Work that could not be done, shown to the user without a traceback."""

    exit_status = 1


class InputError(NightschoolError):
    """The user's settings, data or arguments are wrong."""

    exit_status = 2


class TransientError(NightschoolError):
    """A fault that may be gone at the next try. A night retries after it."""


class UnreachableError(TransientError):
    """The network, a store or a server did not answer."""


class BusyError(NightschoolError):
    """Another run holds the workspace."""

    exit_status = 3
