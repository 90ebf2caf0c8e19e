"""`nightschool.Workspace`: the commands, for a script or a notebook."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Concatenate, Literal, ParamSpec, Self, TypeVar

from nightschool.core import workspace as core
from nightschool.core.errors import InputError
from nightschool.evaluation.report.stored import read_metrics

from . import asking, operations, results
from .child import call_in_child
from .releases import list_releases, pull_release, roll_back
from .row_filter import Outcome, RowFilter
from .tables import answers_table, reading_outputs, require_outputs

if TYPE_CHECKING:
    import pyarrow as pa

    from .search import Matches

P = ParamSpec("P")
T = TypeVar("T")

StrPath = str | os.PathLike[str]
Split = Literal["dev", "test", "benchmark"]


class Workspace:
    """A workspace's folder, with a method for each command that acts on it.

    The work is done in a child process, so the caller's directory, environment and signal handlers
    stay as they are. Progress goes to `sys.stderr`. A failure raises a `NightschoolError` with the
    command's message, and KeyboardInterrupt stops the work as Ctrl-C stops a command.
    """

    def __init__(self, path: StrPath | None = None) -> None:
        """Open the workspace at `path`, or by default the one that holds the current folder."""
        self._root = core.Workspace.find().root if path is None else _expanded(path).resolve()
        self._paths()

    def __repr__(self) -> str:
        return f"Workspace({str(self.root)!r})"

    @property
    def root(self) -> Path:
        """Its folder, as an absolute path."""
        return self._root

    @classmethod
    def init(
        cls,
        path: StrPath,
        *,
        recipe: str | None = None,
        data: StrPath | None = None,
        source: Mapping[str, object] | None = None,
    ) -> Self:
        """Make a workspace from a recipe, or for `data`. `source` is the command's `--with`."""
        folder, file = _expanded(path), None if data is None else _expanded(data)
        root = folder.resolve()
        call_in_child(partial(operations.init, folder, recipe, file, _assigned(source or {})), None)
        return cls(root)

    def set(self, settings: Mapping[str, object]) -> None:
        """Check settings such as `{"sft.learning_rate": 1e-4}`, then write all of them or none."""
        self._call(operations.set_values, _assigned(settings))

    def run(
        self,
        *stages: str,
        force: bool = False,
        keep: str | Iterable[str] = (),
        update: bool = False,
    ) -> results.RunResult:
        """Run what is stale, up to the named stages or else to the end.

        `force` reruns the named stages, `keep` accepts the outputs of stale ones, and `update`
        moves hub models to their newest revisions.
        """
        kept = [keep] if isinstance(keep, str) else list(keep)
        return self._call(operations.run, stages, force, kept, update)

    def rehearse(self) -> results.Estimate:
        """Run every stage on a few rows, and estimate the full run."""
        return self._call(operations.rehearse)

    def status(self) -> results.Status:
        """What would run, and why. It works during a run."""
        return self._call(operations.status)

    def metrics(self) -> results.Metrics:
        """Every model's figures, as the report stage last wrote them."""
        workspace = self._paths()
        if not (workspace.reports / "metrics.json").exists():
            require_outputs(workspace, "report")
        with reading_outputs("report"):
            return results.Metrics(read_metrics(workspace))

    def answers(
        self,
        model: str,
        *,
        split: Split | None = None,
        verdict: Outcome | None = None,
        reason: str | None = None,
        tag: str | None = None,
        source: str | None = None,
        text: str | None = None,
    ) -> "pa.Table":
        """The graded answers of a stage's model or a baseline, with the filters of `show`.

        Without `split`, they are those to the test and benchmark problems.
        """
        return self._search(model, RowFilter(split, verdict, reason, tag, source, text)).as_arrow()

    def failures(self, model: str, *, split: Split | None = None) -> list[results.Failure]:
        """The model's wrong answers, counted by the grader's reason, with the commonest first."""
        return self._search(model, RowFilter(split)).failures

    def compare(
        self, *models: StrPath, split: Literal["dev", "test"] = "dev", speed: bool = False
    ) -> results.Comparison:
        """Ask each model reference the same problems, and compare each with the first."""
        names = [os.fspath(each) for each in models]
        return self._call(asking.compare, names, split, Path.cwd(), speed)

    def sweep(
        self, grid: Mapping[str, Iterable[object]], *, model: str | None = None
    ) -> results.Sweep:
        """Run each combination of values, and rank them on dev by the stage `model`."""
        from nightschool.config.editing import plain_value

        lists = {}
        for key, values in grid.items():
            if isinstance(values, str | Mapping) or not isinstance(values, Iterable):
                raise InputError(f"Give {key} a list of the values to try.")
            lists[key] = plain_value(key, list(values))
        return self._call(asking.sweep, lists, model)

    def ask(
        self,
        question: str,
        *,
        model: StrPath | None = None,
        system: str = "",
        search: bool = False,
        images: Sequence[StrPath] = (),
    ) -> results.Reply:
        """Ask a model reference, by default the last model made. Each call loads it anew."""
        listed = [images] if isinstance(images, str | os.PathLike) else images
        arguments = question, _reference(model), system, Path.cwd(), search
        return self._call(asking.ask, *arguments, [os.fspath(each) for each in listed])

    def ask_file(
        self,
        file: StrPath,
        *,
        model: StrPath | None = None,
        system: str = "",
        source: str | None = None,
        column: str | None = None,
        search: bool = False,
    ) -> list[results.Answer]:
        """Answer every row of a file. A row that gets no answer has an `error`, and raises none."""
        arguments = os.fspath(file), _reference(model), system, source, column, Path.cwd()
        return self._call(asking.ask_rows, *arguments, search)

    def nightly(self) -> results.Night:
        """Do one night now: train, judge the model, and release it if it passes the gate."""
        return self._call(operations.night)

    def releases(self, *, repair: bool = False) -> results.Releases:
        """The releases. `repair` first rebuilds a lost pointer, and drops damaged releases."""
        return self._call(list_releases, repair)

    def rollback(self, release: str | None = None, *, load: bool = True) -> str:
        """Make an earlier release the champion, by default the one before it. Returns its id."""
        return self._call(roll_back, release, load)

    def pull(self, folder: StrPath, *, release: str | None = None) -> results.Pulled:
        """Fetch a release, by default the champion, into a new folder, and verify it."""
        return self._call(pull_release, release, _expanded(folder).absolute())

    def gc(self, *, dry_run: bool = False) -> results.Freed:
        """Free disk. The champion, the last releases and the current run stay."""
        return self._call(operations.gc, dry_run)

    def _paths(self) -> core.Workspace:
        # Unlike a command, it looks in no folder above: a mistyped path would open another.
        if not all((self.root / name).is_file() for name in ("params.yaml", "dvc.yaml")):
            raise InputError(
                f"{self.root} is not a workspace: it has no params.yaml and dvc.yaml. "
                "Name one, or make one with `Workspace.init`."
            )
        return core.Workspace(self.root)

    def _call(
        self,
        operation: Callable[Concatenate[core.Workspace, P], T],
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> T:
        return call_in_child(partial(operation, self._paths(), *args, **kwargs), self.root)

    def _search(self, model: str, wanted: RowFilter) -> "Matches":
        from .search import search, searchable

        (table,) = searchable(model, [answers_table(self._paths(), model, wanted.split)], wanted)
        return search(table, wanted)


def _expanded(path: StrPath) -> Path:
    """No shell has expanded a `~` for us."""
    return Path(os.path.expanduser(path))  # noqa: PTH111 (Path's can raise)


def _reference(model: StrPath | None) -> str | None:
    return None if model is None else os.fspath(model)


def _assigned(settings: Mapping[str, object]) -> list[str]:
    from nightschool.config.editing import assignment

    if not (isinstance(settings, Mapping) and all(isinstance(key, str) for key in settings)):
        raise InputError('Give the settings as a mapping from their keys, as in {"rl.steps": 200}.')
    return [assignment(key, value) for key, value in settings.items()]
