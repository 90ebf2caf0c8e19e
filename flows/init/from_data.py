"""The workspace that suits the user's own files."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from nightschool.config.base import is_plugin
from nightschool.config.editing import assign_all
from nightschool.config.settings import parse_settings, parse_whole
from nightschool.config.stages.curate import Splits
from nightschool.config.yaml import yaml_codec
from nightschool.core.errors import InputError
from nightschool.core.text import excerpt
from nightschool.data.curation.splits import split_of
from nightschool.grading.graders import grader_class
from nightschool.types.problem import ACCEPTED

from .contents import Contents
from .databases import database_copies
from .files import find_groups
from .machine import Machine
from .params import params_text
from .plan import Facts, Plan
from .reading import SAMPLE, Reader, as_source
from .sizes import Lengths, estimated_tokens
from .survey import SourceValues, Survey, survey
from .tasks import SQL, share

_SET_AFTERWARDS = ("path", "name", "role", "cap", "unlabelled", "teacher", "judge", "sources")
"""The settings that `init` chooses itself, or that would have it ask a hub."""


def from_data(
    data: Path, assignments: Sequence[str], machine: Machine
) -> tuple[Contents, list[str]]:
    """The workspace for the files at `data`, and lines that say what was chosen and why."""
    given, limits = _given(data, assignments)
    groups, left_out = find_groups(data, as_source(data, given))
    found = survey(Reader(groups, parse_settings({"data": limits}, "--with").data), given)
    shared, copies = _within_workspace(found.source)
    sources = []
    for group in groups:
        role = {} if group.role == "split" else {"role": group.role}
        sources.append({**group.place, **role, **shared})
        copies |= group.copies

    plan = Plan(_facts(found), machine)
    choices = plan.choices({**limits, "sources": sources}, list(_remarks(found)))
    text = params_text(choices)
    splits = parse_whole(yaml_codec(keep_comments=False).load(text), "--with").curate.splits
    lines = [line for choice in choices for line in choice.lines] + found.read.notes
    if left_out:
        lines.append(f"Left out, since no split is in their names: {excerpt(', '.join(left_out))}")
    return Contents(text.encode(), copies), [*lines, *_warnings(found, splits)]


def _given(data: Path, assignments: Sequence[str]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The source's settings that `--with` names, and those of the `data` section."""
    document: dict[str, Any] = {}
    assign_all(document, assignments)
    section = parse_settings({"data": document.pop("data", {})}, "--with").data
    limits = section.model_dump(exclude_unset=True)
    if "sql" in document:
        document.setdefault("grader", SQL.grader)
    refused = [key for key in _SET_AFTERWARDS if key in document or key in limits]
    source = None if refused else as_source(data, document)
    if source is None or grader_class(source.grader).needs_judge:
        raise InputError(
            f"--with cannot set {refused[0] if refused else 'a judge'}. Make the workspace without "
            "it, and then add it to the source in params.yaml."
        )
    return source.model_dump(mode="json", exclude_unset=True, exclude={"path"}), limits


def _within_workspace(source: SourceValues) -> tuple[SourceValues, dict[str, Path]]:
    """The settings with paths from the workspace, and the plug-ins and databases to copy there."""
    names = (source["grader"], source.get("transform") or "")
    files = (name.partition(":")[0] for name in names if is_plugin(name))
    copies = {file: Path(file) for file in files}
    if database := source.get("sql", {}).get("database"):
        place, databases = database_copies(Path(database).expanduser())
        return {**source, "sql": source["sql"] | {"database": place}}, copies | databases
    return source, copies


def _facts(found: Survey) -> Facts:
    prompts = [
        sum(estimated_tokens(" ".join((turn.content, *turn.tools))) for turn in problem.messages)
        for problem in found.sample
    ]
    replies = list(map(estimated_tokens, found.targets))
    is_checked = not found.sample[0].is_demonstration
    return Facts(
        found.task,
        found.read.counts,
        Lengths.of(prompts),
        Lengths.of(replies) if replies else None,
        found.form,
        is_bare=is_checked and bool(replies) and share(p.solution for p in found.sample) < 0.5,
        is_checked=is_checked,
    )


def _remarks(found: Survey) -> Iterator[str]:
    if labels := found.sample[0].extra.get("labels"):
        yield f"Labels: {len(labels):,}, such as {excerpt(', '.join(labels[:3]), 80)}."
    if any(ACCEPTED in problem.extra for problem in found.sample):
        yield "Lists: any one of a row's answers counts as right. To ask for all, use grader set."


def _warnings(found: Survey, shares: Splits) -> Iterator[str]:
    """Splits go by a hash of each problem, so a small file shows just how it will be divided."""
    counts = found.read.counts
    if counts["split"] > SAMPLE:
        return
    filled = {*counts, *(split_of(problem.id, "split", shares) for problem in found.sample)}
    if empty := [split for split in ("train", "dev", "gate", "test") if split not in filled]:
        yield (
            f"warning: too few problems ({counts['split']}) to fill {' and '.join(empty)}. Add "
            "more before you run. A few hundred make a fair start."
        )
    elif counts["split"] < 200:
        yield f"warning: {counts['split']} problems give rough scores. A few hundred do better."
