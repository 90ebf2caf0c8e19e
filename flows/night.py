"""A night, as a Prefect flow: check, train, judge and publish, push, tidy, notify."""

import signal
import time
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from prefect import flow, task
from prefect.artifacts import create_markdown_artifact
from prefect.cache_policies import NO_CACHE
from prefect.utilities.timeout import timeout

from nightschool.config.nightly import NightlySettings
from nightschool.config.settings import Settings, read_settings
from nightschool.core.console import console, diverting_output, duration
from nightschool.core.disk import full_disk
from nightschool.core.errors import NightschoolError, TransientError
from nightschool.core.host import share_cores
from nightschool.core.telemetry import disable_telemetry
from nightschool.core.text import printable
from nightschool.core.workspace import Workspace
from nightschool.evaluation.report.model_card import as_markdown, score_table
from nightschool.evaluation.report.stored import read_scores
from nightschool.release.gate.candidate import Candidate, check_gate_split, released_stage
from nightschool.release.promote import Outcome, decide
from nightschool.release.registry.registry import Registry, open_store

from . import webhook
from .checks.doubt import DoubtError
from .checks.store import check_store
from .dvc import remote
from .garbage import find_garbage
from .lock import exclusive
from .prefect.connection import connected
from .prefect.schedule import cancel_missed_nights
from .run import Run
from .terminal import INTACT

T = TypeVar("T")


class OutOfTimeError(TimeoutError):
    pass


def one_night(workspace: Workspace) -> Outcome:
    with _reporting_failure(workspace), exclusive(workspace, "nightly --once"):
        read_settings(workspace.params)  # Before the wait for Prefect.

        @flow(name="night", on_crashed=[_stopped])
        def night(root: str) -> Outcome:
            return _night(workspace)

        with connected(workspace):
            return night(str(workspace.root))


def _stopped(flow: Any, flow_run: Any, state: Any) -> None:
    """Tell the webhook of a night that crashed or was cancelled, from whichever process lives."""
    why = f"The night was {'cancelled' if state.is_cancelling() else 'stopped'}. {INTACT}"
    webhook.notify(Workspace(Path(flow_run.parameters["root"])), "failed", why)


@flow(name="night", on_crashed=[_stopped], on_cancellation=[_stopped])
def scheduled_night(root: str) -> None:
    disable_telemetry()  # A worker's process does not begin at our command.
    share_cores()
    workspace = Workspace(Path(root))
    cancel_missed_nights()
    try:
        with _reporting_failure(workspace), exclusive(workspace, "nightly"):
            outcome = _night(workspace)
    except KeyboardInterrupt:  # Prefect expects SIGTERM from a cancellation.
        signal.raise_signal(signal.SIGTERM)
        raise
    except Exception as error:
        console.print(f"error: {printable(_in_words(error, workspace))}")
        raise
    console.print(f"{outcome.decision}: {printable(outcome.why)}")


def _night(workspace: Workspace) -> Outcome:
    params, settings = workspace.params.read_bytes(), read_settings(workspace.params)
    webhook.address()
    released_stage(settings)
    registry = Registry(open_store(settings.release.store, workspace.root))
    deadline = time.monotonic() + 3600 * settings.nightly.max_hours
    attempt = partial(_attempt, settings.nightly, deadline)
    tidy = partial(_tidy, workspace, settings, registry)
    try:
        attempt("check the store", lambda: _check_store(registry, settings))
        attempt("train", lambda: _train(workspace, settings))
        outcome = attempt("gate", lambda: _gate(Candidate(workspace, settings, params), registry))
    except Exception:
        with suppress(NightschoolError, OSError):  # Failed nights must not fill the disk either.
            tidy()
        raise

    chores = {"show": partial(_show, workspace, outcome), "push": partial(_push, workspace)}
    warnings = []
    for name, chore in (chores | {"tidy": tidy}).items():
        try:
            attempt(name, chore)
        except Exception as error:  # The decision stands, and must be announced.
            warnings.append(f"The task `{name}` failed. {_in_words(error, workspace)}")
            console.print(f"warning: {printable(warnings[-1])}")
    webhook.notify(workspace, outcome.decision, outcome.why, outcome.release, warnings)
    return outcome


def _check_store(registry: Registry, settings: Settings) -> None:
    try:
        check_store(registry, single_writer=settings.release.single_writer)
    except DoubtError as doubt:
        console.print(f"warning: {printable(str(doubt))}")


def _train(workspace: Workspace, settings: Settings) -> None:
    run = Run(workspace, settings)
    run.pin()
    run.up_to(["curate"])
    check_gate_split(workspace)
    run.up_to([])


def _gate(candidate: Candidate, registry: Registry) -> Outcome:
    # The user's plug-ins may open files by relative paths, and a worker may start a night anywhere.
    with chdir(candidate.workspace.root), diverting_output(candidate.workspace.log("gate")):
        return decide(candidate, registry)


def _push(workspace: Workspace) -> None:
    if remote.default_remote(workspace):
        remote.push(workspace)


def _tidy(workspace: Workspace, settings: Settings, registry: Registry) -> None:
    for garbage in find_garbage(workspace, settings, registry):
        garbage.remove()


def _attempt(nightly: NightlySettings, deadline: float, name: str, work: Callable[[], T]) -> T:
    """Do `work` as a Prefect task, which is retried after a transient error and after no other."""
    pauses = [nightly.retry_seconds * 2**tries for tries in range(nightly.retries)]

    def worth_retrying(_: Any, task_run: Any, state: Any) -> bool:
        error = state.result(raise_on_failure=False)
        if transient := isinstance(error, TransientError) and task_run.run_count <= len(pauses):
            pause = duration(pauses[task_run.run_count - 1])
            console.print(f"warning: {printable(str(error))} Trying again in {pause}.")
        return transient

    @task(
        name=name,
        task_run_name=name,
        cache_policy=NO_CACHE,
        retries=nightly.retries,
        retry_delay_seconds=pauses or None,
        retry_condition_fn=worth_retrying,
    )
    def turn() -> T:
        return work()

    try:
        with timeout(max(1, deadline - time.monotonic()), OutOfTimeError):
            return turn()
    except OutOfTimeError:
        raise NightschoolError(
            f"The night was stopped after {nightly.max_hours:g} h, which is nightly.max_hours. "
            f"{INTACT}"
        ) from None


def _show(workspace: Workspace, outcome: Outcome) -> None:
    scores = read_scores(workspace)
    decision = f"**{outcome.decision}**: {as_markdown(outcome.why)}"
    champion = f"The champion is {outcome.release}." if outcome.release else "There is no champion."
    create_markdown_artifact(f"{decision}\n\n{champion}", key="decision")
    create_markdown_artifact(score_table(scores), key="metrics", description="On the test split")


@contextmanager
def _reporting_failure(workspace: Workspace) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        webhook.notify(workspace, "failed", _in_words(error, workspace))
        raise


def _in_words(error: Exception, workspace: Workspace) -> str:
    known = error if isinstance(error, NightschoolError) else full_disk(workspace.root, error)
    return str(known or f"{type(error).__name__}: {error}")
