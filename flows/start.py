"""Choosing what training starts from under `model.start: champion`, and writing start.lock."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from nightschool.config.settings import Settings
from nightschool.core.console import say
from nightschool.core.errors import InputError
from nightschool.core.hashing import digest
from nightschool.core.workspace import Workspace
from nightschool.data.training_set import learnt_versions, replayed, train_versions
from nightschool.models.warm_start import Start
from nightschool.pins.start import StartLock, foundation
from nightschool.release.kept_weights import fetch, start_of
from nightschool.release.registry.download import START
from nightschool.release.registry.records import DamagedError
from nightschool.release.registry.registry import Registry, open_store


class WarmStart:
    """One run's choice. The champion is read once, and fixed before curate and until the end."""

    def __init__(self, workspace: Workspace, settings: Settings) -> None:
        self._workspace, self._settings = workspace, settings
        self._registry = Registry(open_store(settings.release.store, workspace.root))
        release = self._registry.ledger().champion
        self._manifest = self._registry.manifest(release) if release else {}
        self._lock = StartLock.read(workspace)

    def lock_champion(self) -> None:
        """Before curate: name the release whose training problems may not be held out."""
        champion = self._fetched(self._manifest, whole=False)
        lock = replace(self._lock, champion=champion)
        if champion and champion != self._lock.champion and not champion.ancestors:
            lock = replace(lock, problems="", night=None)  # It was trained from the base model.
        self._write(lock)

    def lock_start(self) -> None:
        """After curate, when the training problems are known: choose the weights."""
        lock, champion, model = self._lock, self._lock.champion, self._settings.model
        if not champion or self._changed():
            _from_base(self._why_not())
            self._write(replace(lock, start=None))
            return

        versions = set(train_versions(self._workspace).values())
        learnt = learnt_versions(champion.trained_table(self._workspace))
        new, problems = versions - learnt, digest(sorted(versions))[:16]
        night = len(champion.ancestors) if lock.night is None else lock.night
        night += bool(new) and problems != lock.problems
        if not new:  # The champion's own night is repeated, and so is found in the cache.
            start = self._parent(champion)
            say(f"No training problem is new to the champion, so training starts {_on(start)}.")
        elif model.restart_every and not 0 < night < model.restart_every:
            start, night = None, 0
            _from_base(f"model.restart_every is {model.restart_every}")
        elif start := self._fetched(self._manifest, whole=True):
            old = versions & replayed(learnt, model.replay, start.trained)
            say(
                f"Training starts {_on(start)}, with {len(new):,} new problems and "
                f"{len(old):,} of the {len(versions - new):,} old."
            )
        self._write(
            StartLock(champion, start, problems, night, self._manifest[START]["foundation"])
        )

    def _changed(self) -> list[str]:
        """The settings that keep the champion from being continued."""
        then, now = self._manifest[START]["foundation"], foundation(self._workspace, self._settings)
        return [name for name in now if then.get(name) != now[name]]

    def _why_not(self) -> str:
        if not self._manifest:
            return "there is no champion yet"
        if not self._lock.champion:
            return f"the champion, {self._manifest['id']}, lacks the weights for a warm start"
        return f"{' and '.join(self._changed())} changed since the champion was trained"

    def _parent(self, champion: Start) -> Start | None:
        if not champion.ancestors:
            return None
        try:
            return self._fetched(self._registry.manifest(champion.ancestors[-1]), whole=True)
        except InputError:
            say(f"warning: {champion.ancestors[-1]}, which the champion went on from, is gone.")
            return None

    def _fetched(self, manifest: Mapping[str, Any], *, whole: bool) -> Start | None:
        """The release, copied into the workspace. None if what it kept is missing or damaged."""
        if start := start_of(manifest):
            try:
                fetch(self._registry.store, manifest, self._workspace, whole=whole)
            except DamagedError:
                lost = "" if whole else ", and no longer keeps its problems out of the other splits"
                say(
                    f"warning: {start.release}/{START} is damaged in the store, so training starts "
                    f"from the base model{lost}. Put back a copy of that folder, if you have one."
                )
                return None
        return start

    def _write(self, lock: StartLock) -> None:
        if lock != self._lock or not self._workspace.start_lock.exists():
            lock.write(self._workspace)
        self._lock = lock


def _from_base(reason: str) -> None:
    say(f"Training starts {_on(None)}, because {reason}.")


def _on(start: Start | None) -> str:
    return f"from the release {start.release}" if start else "from the base model"
