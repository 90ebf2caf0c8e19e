"""Serving a model reference over HTTP, and following the champion as it changes."""

import gc
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from threading import Event, Thread

from nightschool.config.endpoint import ServedModel
from nightschool.config.runtime import RuntimeSettings
from nightschool.config.settings import Settings, read_settings
from nightschool.core.console import console
from nightschool.core.errors import InputError
from nightschool.core.stages import MODELS
from nightschool.core.text import printable
from nightschool.core.workspace import Workspace
from nightschool.release.registry.ledger import RELEASE_ID
from nightschool.release.registry.registry import Registry, open_store
from nightschool.rollouts.search.plan import PlannedSearch
from nightschool.serving.access import listen
from nightschool.serving.app import build_app, serving_http
from nightschool.serving.model import LoadedModel, load_for_serving
from nightschool.serving.search import with_search
from nightschool.serving.service import Service

from .references import CHAMPION, ResolvedModel, last_made, open_reference, open_release
from .references.search import planned_search

POLL_SECONDS = 2.0

RETRY_SECONDS = 60.0
"""How long a champion that failed to load is left alone, since each try downloads it."""


@contextmanager
def serving(
    workspace: Workspace | None,
    reference: str | None = None,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    key: str | None = None,
    store: str | None = None,
    cwd: Path,
    search: bool = False,
) -> Iterator[str]:
    """Serve a model on other threads, and give the base URL. Leaving finishes what is running.

    By default the model is the last made, or with `store` its champion. That needs no workspace.
    With `search`, each reply is chosen with the scorer.
    """
    settings = read_settings(workspace.params) if workspace else Settings()
    root = workspace.root if workspace else cwd
    if not reference:
        reference = last_made(workspace) if workspace and not store else CHAMPION
    with ExitStack() as stack:
        listener = stack.enter_context(listen(host, port, key))  # First, since loading is slow.
        runtime = settings.runtime
        if _is_release(reference):
            opened = open_store(store, cwd) if store else open_store(settings.release.store, root)
            releases = _Releases(
                Registry(opened), root, settings, follows=reference == CHAMPION, search=search
            )
            service = stack.enter_context(releases.service(reference))
        elif store or not workspace:
            raise InputError(f"A store holds only releases. Name {CHAMPION} or a release's id.")
        else:
            resolved = stack.enter_context(open_reference(workspace, settings, reference, cwd))
            planned = planned_search(workspace, resolved) if search else None
            model = stack.enter_context(
                _loaded(resolved, root, runtime, settings.evaluate.max_tokens, planned)
            )
            service = Service(reference, model, runtime.batch_size)
        stack.callback(service.threads.shutdown, wait=False)
        stack.enter_context(serving_http(build_app(service, key, _is_model_name), listener))
        address, port = listener.getsockname()[:2]
        yield f"http://{f'[{address}]' if ':' in address else address}:{port}/v1"


class _Releases:
    """Loads a store's releases into a service, and if it `follows`, each new champion in turn."""

    def __init__(
        self,
        registry: Registry,
        root: Path,
        settings: Settings,
        *,
        follows: bool,
        search: bool = False,
    ) -> None:
        self._registry, self._root, self._settings = registry, root, settings
        self._follows, self._searches = follows, search
        self._runtime = runtime = settings.runtime
        if follows:  # vLLM takes its whole share at once, and during a change there are two.
            vllm = runtime.vllm.model_copy(update={"memory": runtime.vllm.memory / 2})
            self._runtime = runtime.model_copy(update={"vllm": vllm})
        self._current = ExitStack()
        """Closing it frees the model that is being served, and deletes its files."""
        self._stopping = Event()

    @contextmanager
    def service(self, reference: str) -> Iterator[Service]:
        try:
            service = Service(reference, self._load(reference), self._runtime.batch_size)
            follower = Thread(target=self._follow, args=[service], name="follower", daemon=True)
            if self._follows:
                follower.start()
            try:
                yield service
            finally:
                self._stopping.set()
                if self._follows:
                    follower.join()
        finally:
            self._current.close()

    def _load(self, reference: str) -> LoadedModel:
        """Download, verify, load and try a release. Only then does it become `_current`."""
        registry, settings = self._registry, self._settings
        with ExitStack() as stack:
            opened = open_release(registry, reference, self._root, settings.prompt)
            resolved = stack.enter_context(opened)
            released = registry.manifest(resolved.release or reference).get("settings", {})
            limit = released.get("evaluate", {}).get("max_tokens", settings.evaluate.max_tokens)
            search = planned_search(None, resolved) if self._searches else None
            model = stack.enter_context(_loaded(resolved, self._root, self._runtime, limit, search))
            self._current = stack.pop_all()
        return model

    def _follow(self, service: Service) -> None:
        retry_at: dict[str, float] = {}
        warned = None
        while not self._stopping.wait(POLL_SECONDS):
            champion = None
            try:
                champion = self._registry.champion(self._registry.ledger())
                if champion == service.model.name:
                    warned = None
                elif time.monotonic() >= retry_at.get(champion, 0):
                    self._change(service, champion)
            except Exception as error:  # Whatever is wrong with the store, the old model is sound.
                if champion:
                    retry_at = {champion: time.monotonic() + RETRY_SECONDS}
                if warned != (champion, type(error)):  # Each fault is told once.
                    warned = champion, type(error)
                    what = f"{champion} does not load" if champion else "the store cannot be read"
                    _say(f"warning: still serving {service.model.name}, since {what}. {error}")

    def _change(self, service: Service, champion: str) -> None:
        old, name = self._current, service.model.name
        model = self._load(champion)
        _say(f"Serving {champion}, the new champion.")
        with old:
            service.replace(model)
        gc.collect()  # A model's modules refer to each other, and would keep its weights.
        _say(f"{name} has finished its requests, and is unloaded.")


@contextmanager
def _loaded(
    resolved: ResolvedModel,
    root: Path,
    runtime: RuntimeSettings,
    max_tokens: int,
    search: PlannedSearch | None,
) -> Iterator[LoadedModel]:
    if isinstance(resolved.model, ServedModel):
        raise InputError(f"{resolved.name} is on a server already. Send your requests there.")
    name = resolved.release or resolved.name
    _say(f"Loading {name}.")
    limit = search.plan.settings.max_tokens if search else max_tokens
    with (
        load_for_serving(name, resolved.model, resolved.prompt, root, runtime, limit) as model,
        with_search(model, search, root, runtime) if search else nullcontext(model) as served,
    ):
        yield served


def _is_release(name: str) -> bool:
    return name == CHAMPION or bool(RELEASE_ID.fullmatch(name))


def _is_model_name(name: str) -> bool:
    return name in MODELS or _is_release(name)


def _say(message: str) -> None:
    console.print(printable(message))
