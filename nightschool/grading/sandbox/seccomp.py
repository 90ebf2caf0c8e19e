"""The seccomp filter: the system calls that a sandboxed program may not make.

The kernel's limits on time and memory apply to each process, and its limit on the number of
processes does not apply to root, who runs most containers. So the filter allows threads but no new
processes.
"""

import errno
import struct

MACHINES = ("x86_64", "aarch64")
"""The supported architectures, in the order of each pair of numbers below."""

_ARCHITECTURE = (0xC000003E, 0xC00000B7)
_CLONE = (56, 220)
_CLONE3 = 435
_FORKS = ((57, None), (58, None))
_REFUSED = {
    # Some kinds of socket, such as vsock, reach out of a network namespace.
    "socket": (41, 198),
    # Memory that is not counted as the process's own.
    "memfd_create": (319, 279),
    "memfd_secret": (447, 447),
    "mq_open": (240, 180),
    "msgget": (68, 186),
    "semget": (64, 190),
    "shmget": (29, 194),
    # The user's keyrings, which no namespace hides.
    "add_key": (248, 217),
    "keyctl": (250, 219),
    "request_key": (249, 218),
    # Ways into another process, to mounts of its own, or deep into the kernel.
    "bpf": (321, 280),
    "io_uring_setup": (425, 425),
    "perf_event_open": (298, 241),
    "pidfd_getfd": (438, 438),
    "process_madvise": (440, 440),
    "process_vm_readv": (310, 270),
    "process_vm_writev": (311, 271),
    "ptrace": (101, 117),
    "setns": (308, 268),
    "unshare": (272, 97),
    "userfaultfd": (323, 282),
}

_LOAD, _IF_EQUAL, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x45, 0x06
_AT_NUMBER, _AT_ARCHITECTURE, _AT_FIRST_ARGUMENT = 0, 4, 16
_ALLOW, _FAIL = 0x7FFF0000, 0x00050000
_X32_CALL, _CLONE_THREAD = 0x40000000, 0x00010000


def system_call_filter(machine: str, *, may_fork: bool = False) -> bytes:
    """A classic BPF program, as `bwrap --seccomp` reads it."""
    column = MACHINES.index(machine)
    refuse = _FAIL | errno.EPERM
    calls = [*_REFUSED.values(), *(() if may_fork else _FORKS)]
    refused = (number for pair in calls if (number := pair[column]))
    steps = [
        _step(_LOAD, _AT_ARCHITECTURE),
        _unless(_IF_EQUAL, _ARCHITECTURE[column], refuse),
        _step(_LOAD, _AT_NUMBER),
        _when(_IF_ANY_BIT, _X32_CALL, refuse),
        *(_when(_IF_EQUAL, number, refuse) for number in refused),
        # A filter cannot read clone3's flags. Told that it is missing, libc falls back on clone.
        _when(_IF_EQUAL, _CLONE3, _FAIL | errno.ENOSYS),
        _unless(_IF_EQUAL, _CLONE[column], _ALLOW),
        _step(_LOAD, _AT_FIRST_ARGUMENT),
        _when(_IF_ANY_BIT, _CLONE_THREAD, _ALLOW),
        _step(_RETURN, _ALLOW if may_fork else refuse),
    ]
    return b"".join(steps)


def _when(test: int, value: int, result: int) -> bytes:
    return _step(test, value, skip_if_false=1) + _step(_RETURN, result)


def _unless(test: int, value: int, result: int) -> bytes:
    return _step(test, value, skip_if_true=1) + _step(_RETURN, result)


def _step(code: int, value: int, skip_if_true: int = 0, skip_if_false: int = 0) -> bytes:
    return struct.pack("=HBBI", code, skip_if_true, skip_if_false, value)
