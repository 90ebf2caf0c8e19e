"""Splits a sandbox's one process into two, neither of which can then start or enter another.

A second sandbox would double the time that each program takes. This module is sent to the sandbox,
so it can import only the standard library.
"""

from __future__ import annotations

import ctypes
import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import BinaryIO

    Role = Callable[[BinaryIO, BinaryIO], None]

_PR_SET_SECCOMP, _MODE_FILTER = 22, ctypes.c_ulong(2)
_STEP_BYTES = 8
_SIGINT, _SIG_DFL = 2, None


class _Filter(ctypes.Structure):
    _fields_ = (("length", ctypes.c_ushort), ("steps", ctypes.c_char_p))


def install_filter(system_call_filter: bytes) -> None:
    """Add a seccomp filter to this process, unless it is empty."""
    libc = ctypes.CDLL(None, use_errno=True)
    program = _Filter(len(system_call_filter) // _STEP_BYTES, system_call_filter)
    if system_call_filter and libc.prctl(_PR_SET_SECCOMP, _MODE_FILTER, ctypes.byref(program)):
        raise OSError(ctypes.get_errno(), "the system call filter was refused")


def split(trusted: Role, untrusted: Role, system_call_filter: bytes) -> None:
    """Run each role in its own process, with a pipe from and a pipe to the other.

    Only the trusted one keeps stdin, stderr and the exit status. Nothing has read stdin yet, so the
    untrusted one has no copy of it in memory.
    """
    to_untrusted, to_trusted = os.pipe(), os.pipe()
    is_trusted = os.fork() != 0
    install_filter(system_call_filter)
    incoming, outgoing = (to_trusted, to_untrusted) if is_trusted else (to_untrusted, to_trusted)
    os.close(incoming[1])
    os.close(outgoing[0])
    if is_trusted:
        # No signal may become an exception. Importing `signal` for this would slow every start.
        ctypes.CDLL(None).signal(_SIGINT, _SIG_DFL)
    else:
        nothing, writer = os.pipe()
        os.close(writer)
        os.dup2(nothing, 0)
        os.dup2(1, 2)
    with os.fdopen(incoming[0], "rb") as reader, os.fdopen(outgoing[1], "wb") as other:
        (trusted if is_trusted else untrusted)(reader, other)
