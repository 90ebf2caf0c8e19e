"""`nightschool serve`."""

import logging
import os
import signal
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from nightschool.core.console import console
from nightschool.core.errors import InputError
from nightschool.core.workspace import Workspace

from ..terminal import stdout_to_stderr
from .ask import MODEL_HELP, SEARCH_HELP, silence_libraries


def serve(
    model: Annotated[str | None, Argument(metavar="[MODEL]", help=MODEL_HELP)] = None,
    port: Annotated[int, Option(min=0, max=65535, help="With 0, any that is free.")] = 8000,
    host: Annotated[
        str, Option(help="Any but loopback needs a key in NIGHTSCHOOL_API_KEY.")
    ] = "127.0.0.1",
    store: Annotated[
        str | None, Option(metavar="ADDRESS", help="A folder or s3://…, in place of release.store.")
    ] = None,
    search: Annotated[bool, Option("--search", help=SEARCH_HELP)] = False,
) -> None:
    """Serve a model behind an OpenAI-compatible API. `champion` follows each new one."""
    workspace = _workspace(is_optional=bool(store))
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        with stdout_to_stderr():
            silence_libraries()
            from nightschool.serving.access import KEY_VARIABLE

            from ..serve import serving

            _log_to_stderr()
            key = os.environ.pop(KEY_VARIABLE, "").strip()  # No tool or child process needs it.
            url = stack.enter_context(
                serving(
                    workspace,
                    model,
                    host=host,
                    port=port,
                    key=key,
                    store=store,
                    cwd=Path.cwd(),
                    search=search,
                )
            )
        stack.callback(console.print, "Finishing the requests that are running.")
        print(f"Serving at {url}", flush=True)
        if key:
            console.print(f"Requests need the key in {KEY_VARIABLE}.")
        while True:
            time.sleep(1)  # A signal that reaches another thread is handled on waking.


def _workspace(*, is_optional: bool) -> Workspace | None:
    try:
        return Workspace.find()
    except InputError:
        if is_optional:
            return None
        raise


def _log_to_stderr() -> None:
    for name in ("nightschool.serving", "uvicorn"):
        log = logging.getLogger(name)
        log.setLevel(logging.WARNING)
        log.addHandler(logging.StreamHandler())
        log.propagate = False
