"""What `nightschool grade` gives each problem's grader in place of a source's settings."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from nightschool.config.answer_format import AnswerFormat
from nightschool.config.base import is_plugin
from nightschool.config.judge import Judging
from nightschool.config.stages.data import Source
from nightschool.core.errors import InputError
from nightschool.grading.graders import grader_class, with_each_reference
from nightschool.grading.sandbox.run import require_sandbox
from nightschool.grading.sql.database import read_schema
from nightschool.types.problem import ANSWER_FORMATS, Problem


@dataclass(frozen=True, kw_only=True)
class GradeOptions:
    """The command's options. Each is checked before any verdict is printed."""

    grader: str | None = None
    forms: Sequence[str] = ()
    labels: Sequence[str] = ()
    json_schema: Path | None = None
    ndcg_at: int | None = None
    database: Path | None = None
    unsafe_no_sandbox: bool = False
    judge: str | None = None
    rubric: bool = False

    def extra(
        self, grader: str, sources: Sequence[Source], own: Mapping[str, Any]
    ) -> dict[str, Any]:
        """A problem's `own` extra, under the options. A file cannot turn the sandbox off."""
        extra = {**own, **self._of_answers(grader)}
        extra.pop("hash", None)  # The plug-in, database or judge is tried as it is now.
        kind = grader_class(grader)
        if self.database or (kind.needs_database and "database" not in own):
            extra |= self._database(grader)
        if kind.runs_code:
            extra["sandbox"] = {
                **own.get("sandbox", {}),
                "unsafe_no_sandbox": self.unsafe_no_sandbox,
            }
            if not self.unsafe_no_sandbox:
                require_sandbox()
        if kind.needs_judge:
            return extra | self._judging(sources, own.get("judge", {}))
        if self.judge or self.rubric:
            raise InputError("--judge and --rubric have no effect without --grader judge. Add it.")
        return extra

    def applied(self, problems: Sequence[Problem], sources: Sequence[Source]) -> Iterator[Problem]:
        """Problems that were read whole, under the options. A file cannot name code to run."""
        trusted = {self.grader, *(source.grader for source in sources)}
        extras: dict[str, dict[str, Any]] = {}
        for problem in problems:
            name = problem.grader
            if is_plugin(name) and name not in trusted:
                raise InputError(
                    f"A line names the grader {name}, which no source here has. To run that "
                    f"function, add --grader {name}."
                )
            if (key := json.dumps([name, problem.extra])) not in extras:
                extras[key] = self.extra(name, sources, problem.extra)
            yield replace(problem, extra=extras[key])

    def _of_answers(self, grader: str) -> dict[str, object]:
        for option, value, needed in (
            ("--label", self.labels, "label"),
            ("--json-schema", self.json_schema, "json"),
            ("--ndcg-at", self.ndcg_at, "ranking"),
        ):
            if value and grader != needed:
                raise InputError(f"{option} has no effect without --grader {needed}. Add it.")
        given = {
            ANSWER_FORMATS: _checked_forms(self.forms),
            "labels": list(self.labels),
            "schema": self.json_schema and _read_json_schema(self.json_schema),
            "k": self.ndcg_at,
        }
        return {key: value for key, value in given.items() if value}

    def _database(self, grader: str) -> dict[str, object]:
        if not (self.database and grader_class(grader).needs_database):
            raise InputError("--grader sql and --database FILE go together. Give both, or neither.")
        read_schema(self.database.absolute(), str(self.database))
        return {"database": str(self.database.absolute())}

    def _judging(self, sources: Sequence[Source], own: Mapping[str, Any]) -> dict[str, object]:
        """The settings of the workspace's source that matches a line's `own`, or else its first."""
        against = "rubric" if self.rubric else own.get("against", "reference")
        judges = [source.judge for source in sources if source.judge.model]
        alike = [each for each in judges if each.against == against]
        fields = set(Judging.model_fields)
        settings: dict[str, object] = {"against": against}
        if dumps := [each.model_dump(include=fields) for each in alike]:
            settings = dict(own) if own in dumps else dumps[0]
        elif judges:
            settings |= judges[0].model_dump(include={"model"})
        if model := self.judge:
            settings["model"] = str(Path(model).absolute()) if Path(model).is_dir() else model
        if "model" not in settings:
            raise InputError("No source here has a judge. Name a model with --judge.")
        criteria = alike[0].criteria if alike else []
        return {"judge": settings} | ({"criteria": criteria} if self.rubric else {})


def with_labels(problems: Sequence[Problem]) -> list[Problem]:
    """Give the problems that need labels, and have none, all of their answers as the labels."""

    def lacks_labels(problem: Problem) -> bool:
        return grader_class(problem.grader).needs_labels and not problem.extra.get("labels")

    lacking = filter(lacks_labels, problems)
    labels = sorted({each.answer for one in lacking for each in with_each_reference(one)})
    return [
        replace(each, extra={**each.extra, "labels": labels}) if lacks_labels(each) else each
        for each in problems
    ]


def _checked_forms(forms: Sequence[str]) -> list[str]:
    try:
        return TypeAdapter(list[AnswerFormat]).validate_python(forms) if forms else []
    except ValidationError as error:
        why = error.errors()[0]["msg"].removeprefix("Value error, ")
        raise InputError(f"--answer-format: {why}.") from None


def _read_json_schema(path: Path) -> object:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"Cannot read {path} as JSON: {error}. Name a JSON Schema.") from None
