"""Giving a local engine further requests while it samples, so that its batch stays full."""

from collections.abc import Callable, Sequence

from nightschool.types.sampling import Request

More = Callable[[], Sequence[Request]]
"""Hands over the requests that have come since it was last called, which the engine must answer.

An engine calls it between samples, if at all. It never gives a request twice.
"""
