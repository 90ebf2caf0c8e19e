"""Dropping duplicate problems within a split, and contamination across splits.

A row is dropped if it copies any row of higher priority, even one that was itself dropped.
Otherwise a new test problem that evicts a dev row could bring that row's copy back into train.
"""

import json
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np

from nightschool.config.stages.curate import CurateSettings
from nightschool.core.console import progress
from nightschool.data.curation.conversations import (
    context_of,
    drop_leaking_conversations,
    subjects,
)
from nightschool.data.curation.minhash import earlier_matches
from nightschool.data.curation.table import CurationTable, Reason
from nightschool.data.curation.wording import answer_key, arithmetic, shingles, tokens
from nightschool.data.tables import PROBLEMS, row_problem
from nightschool.grading.graders import Graders
from nightschool.types.problem import OWN_WORDS

Group = list[tuple[int, dict[str, Any]]]
"""Row numbers with their fields, the row with the highest priority first."""


def drop_copies(table: CurationTable, curate: CurateSettings, graders: Graders) -> None:
    """Drop exact and reworded copies.

    For speed, rows are compared only if they have the same question, or the same numbers and
    operators and (where both have one) the same answer. Their earlier turns must be the same too.
    """
    rows = table.remaining()
    # Python's hashes differ between processes, but which of them are equal does not.
    questions, contexts, numbers, answers = [], [], [], []
    with progress("Reading questions", len(rows)) as advance:
        for fields in table.read(rows, ("question", "answer", "extra")):
            question, own = tokens(fields["question"]), _own_words(fields)
            questions.append(hash(question))
            contexts.append(context_of(fields))
            wording = question if own == fields["question"] else tokens(own)
            numbers.append(hash(arithmetic(wording)))
            answers.append(hash(answer_key(fields["answer"])) if fields["answer"] else None)
            advance(1)
    question_keys = list(map(hash, zip(questions, contexts, strict=True)))
    arithmetic_keys = list(map(hash, zip(numbers, subjects(questions, contexts), strict=True)))
    calculation_keys = list(map(hash, zip(arithmetic_keys, answers, strict=True)))
    unlabelled_keys = {
        k for k, answer in zip(arithmetic_keys, answers, strict=True) if answer is None
    }

    for group in _groups(table, rows, question_keys, PROBLEMS.names, "Comparing answers"):
        _drop_exact_copies(table, group, graders)
    if any(context.turns for context in contexts):
        drop_leaking_conversations(table, rows)
    if not curate.near_duplicates:
        if any(context.system for context in contexts):
            keys = list(map(hash, zip(questions, calculation_keys, strict=True)))
            for group in _groups(table, rows, keys, (), "Comparing system messages"):
                _drop_across_splits(table, group)
        return
    columns = ("question", "extra", "labelled")
    for group in _groups(table, rows, calculation_keys, columns, "Comparing wording"):
        _drop_reworded_copies(table, group, curate.similarity, labelled=True)
    if unlabelled_keys:
        # A question without an answer may be a copy of one with any answer.
        near = {r: k for r, k in zip(rows, arithmetic_keys, strict=True) if k in unlabelled_keys}
        for group in _groups(table, [*near], [*near.values()], columns, "Comparing the unlabelled"):
            _drop_reworded_copies(table, group, curate.similarity, labelled=False)


def _drop_exact_copies(table: CurationTable, group: Group, graders: Graders) -> None:
    """Keep the first of the rows with one question, unless its split has a conflicting answer."""
    (first, original), *copies = group
    problem = row_problem(original)
    rivals = {
        answer
        for answer in {fields["answer"] for _, fields in copies} - {problem.answer, ""}
        if problem.answer and not graders.same_answer(problem, answer)
    }
    # Only the first row's split can dispute it, or a training row could remove a test problem.
    peers = ((row, fields) for row, fields in copies if fields["split"] == original["split"])
    disputed = next((row for row, fields in peers if fields["answer"] in rivals), None)
    conflict = "the same question has another answer"
    for row, fields in group:
        if fields["answer"] in rivals:
            table.drop(row, Reason.CONFLICT, conflict, first)
        elif disputed is not None and fields["answer"]:
            table.drop(row, Reason.CONFLICT, conflict, disputed)
        elif fields["split"] != original["split"]:
            table.drop(row, Reason.CONTAMINATION, "the same question", first)
        elif row != first:
            table.drop(row, Reason.DUPLICATE, "the same question", first)


def _drop_across_splits(table: CurationTable, group: Group) -> None:
    (first, original), *copies = group
    for row, fields in copies:
        if fields["split"] != original["split"]:
            table.drop(row, Reason.CONTAMINATION, "the same question", first)


def _drop_reworded_copies(
    table: CurationTable, group: Group, threshold: float, *, labelled: bool
) -> None:
    """Drop the rows that are similar to an earlier row: labelled or unlabelled ones, as asked."""
    texts = (shingles(tokens(_own_words(fields))) for _, fields in group)
    for later, earlier, similarity in earlier_matches(texts, threshold):
        (row, copy), (match, original) = group[later], group[earlier]
        # A benchmark stays whole, so that its scores compare with published ones.
        if copy["labelled"] == labelled and copy["split"] != "benchmark":
            straddles = copy["split"] != original["split"]
            if straddles or context_of(copy).system == context_of(original).system:
                reason = Reason.CONTAMINATION if straddles else Reason.NEAR_DUPLICATE
                table.drop(row, reason, f"similarity {similarity:.2f}", match)


def _own_words(fields: dict[str, Any]) -> str:
    """The question without the schema or the instruction that its whole source shares."""
    question: str = fields["question"]
    span = fields["extra"] != "{}" and json.loads(fields["extra"]).get(OWN_WORDS)
    return question[slice(*span)] if span else question


def _groups(
    table: CurationTable,
    rows: Sequence[int],
    keys: Sequence[int],
    columns: Sequence[str],
    label: str,
) -> Iterator[Group]:
    """Every set of two or more rows that share a key."""
    _, labels, sizes = np.unique(np.array(keys, np.int64), return_inverse=True, return_counts=True)
    by_key = np.argsort(labels, kind="stable")
    shared = np.array(rows, np.int64)[by_key[sizes[labels[by_key]] > 1]].tolist()
    members = zip(shared, table.read(shared, [*columns, "split"]), strict=True)
    with progress(label, len(shared)) as advance:
        for size in sizes[sizes > 1].tolist():
            yield list(islice(members, size))
            advance(size)
