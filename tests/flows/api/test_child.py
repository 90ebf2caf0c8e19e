"""The child process. Its work here is source text, since it cannot import a test's functions."""

import io
import os
import pty
import signal
import sys
import threading
from contextlib import redirect_stderr
from functools import partial

import pytest

from nightschool import InputError, NightschoolError, TransientError
from nightschool.flows.api.child import call_in_child

LINGER = """
import subprocess, time, pathlib
subprocess.Popen(["sleep", "600"], start_new_session=True)
try:
    print("started", flush=True)
    time.sleep(600)
finally:
    pathlib.Path("tidied").touch()
"""


def script(source):
    return partial(exec, source, {})


class CtrlC(io.StringIO):
    """A stderr whose reader presses Ctrl-C at each of these words."""

    def __init__(self, *words):
        super().__init__()
        self.words = words

    def write(self, text):
        if any(word in text for word in self.words):
            signal.default_int_handler(signal.SIGINT, None)
        return super().write(text)


def test_it_works_from_a_thread_and_all_output_goes_to_our_stderr(tmp_path, monkeypatch, capfd):
    monkeypatch.setenv("FORCE_COLOR", "1")
    source = """[
        __import__("os").system("echo out; echo err >&2"),
        print("é" * 100_000),
        __import__("os").getcwd(),
        __import__("os").getenv("FORCE_COLOR"),
    ]"""
    results = []
    work = partial(eval, source, {})
    thread = threading.Thread(target=lambda: results.extend(call_in_child(work, tmp_path)))
    with redirect_stderr(io.StringIO()) as printed:
        thread.start()
        thread.join()
    assert results == [0, None, str(tmp_path), None]
    assert printed.getvalue() == f"out\nerr\n{'é' * 100_000}\n"
    assert capfd.readouterr() == ("", "")


def test_at_a_terminal_the_child_has_that_terminal(empty):
    ours, theirs = pty.openpty()
    source = """
import functools, os, sys
from nightschool.flows.api.child import call_in_child
os.dup2(os.open(sys.argv[1], os.O_WRONLY | os.O_NOCTTY), 2)
print(call_in_child(functools.partial(os.isatty, 2), None))
"""
    with os.fdopen(ours), os.fdopen(theirs):
        assert empty(sys.executable, "-c", source, os.ttyname(theirs)).stdout == "True\n"


@pytest.mark.parametrize(
    ("source", "kind", "message"),
    [
        ("raise InputError('Bad \\x1b. Mend it.')", InputError, r"^Bad \\x1b\. Mend it\.$"),
        ("class Private(TransientError): ...\nraise Private('Later.')", TransientError, "^Later"),
        ("open('missing')", NightschoolError, "No such file or directory: 'missing'"),
        ("1 / 0", RuntimeError, "(?s)Traceback.*ZeroDivisionError"),
        ("import os; os.kill(os.getpid(), 9)", NightschoolError, "stopped before .* status -9"),
    ],
)
def test_a_failure_is_raised_as_a_public_error(source, kind, message, tmp_path):
    with pytest.raises(kind, match=message) as raised:
        call_in_child(script(f"from nightschool import *\n{source}"), tmp_path)
    assert raised.type is kind


def test_an_interrupt_lets_it_tidy_up_and_leaves_no_process(empty):
    with redirect_stderr(CtrlC("started")), pytest.raises(KeyboardInterrupt):
        call_in_child(script(LINGER), empty.root)
    assert (empty.root / "tidied").exists()
    assert empty.processes() == []


def test_a_second_interrupt_kills_it(empty):
    stubborn = f"{LINGER}    print('tidying', flush=True)\n    time.sleep(600)"
    with redirect_stderr(CtrlC("started", "tidying")), pytest.raises(KeyboardInterrupt):
        call_in_child(script(stubborn), empty.root)
    assert empty.processes() == []


def test_it_stops_when_its_caller_is_killed(empty):
    source = """
import functools, sys
from nightschool.flows.api.child import call_in_child
call_in_child(functools.partial(exec, sys.argv[1], {}), None)
"""
    work = LINGER.replace(", start_new_session=True", "")
    with empty.start(sys.executable, "-c", source, work) as caller:
        assert caller.stderr.readline() == "started\n"
        caller.kill()
    empty.wait_until(lambda: not empty.processes())
    assert (empty.root / "tidied").exists()
