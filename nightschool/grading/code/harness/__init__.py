"""Runs a problem's tests in one process and the program in another, both inside the sandbox.

    runner ── guards ── link ══ pipes ══ link ── program

The tests are trusted, and the program's process is not: whatever it sends is only a claim about
what the program computed. Values cross as JSON. Any other object stays where it was made, and the
other side gets a proxy for it.

These modules are sent to the sandbox as bytecode, so they import only the standard library and
each other. They start once for every program, so they import `typing` only for the type checker.
"""
