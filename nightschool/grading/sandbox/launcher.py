"""The first code to run in a sandbox: it sets the resource limits, then executes the program.

This file's source is sent to the sandbox, so it can import only the standard library.
"""

import builtins
import marshal
import os
import resource
import sys

STARTED = b"\0"
"""Written to stderr before the program runs, to tell its failures from the sandbox's."""


def launch(descriptor: int) -> None:
    with open(descriptor, "rb") as file:
        limits, modules, source = marshal.load(file)
    for kind, most in limits.items():
        try:  # noqa: SIM105 (importing contextlib would slow every start)
            resource.setrlimit(kind, (most, most))
        except ValueError:  # A lower limit holds already, or this is memory on macOS.
            pass
    del sys.argv[1:]
    vars(builtins).update(exit=sys.exit, quit=sys.exit)  # `python -S` leaves these two undefined.
    for name, code in modules:
        exec(marshal.loads(code), vars(sys.modules.setdefault(name, type(sys)(name))))
    program = sys.modules["__main__"] = type(sys)("__main__")
    os.write(sys.stderr.fileno(), STARTED)
    exec(compile(source, "<program>", "exec"), vars(program))


if __name__ == "__main__":
    launch(int(sys.argv[1]))
