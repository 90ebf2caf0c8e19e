"""Reading the user's own labelled responses, in any format that a source may have.

The columns are those of TRL's data sets: a `completion` with a `label`, `completions` with their
`labels`, or a `chosen` and a `rejected` response.
"""

import re
from collections import defaultdict
from pathlib import Path

from nightschool.config.stages.scorer import ScorerSettings
from nightschool.core.text import excerpt
from nightschool.data.formats.cells import cell_structure, cell_text, is_blank
from nightschool.data.formats.rows import BadRow
from nightschool.data.ingest.preferences import (
    Cells,
    conversation_of,
    preference_of,
    read_each,
    reply_in,
)
from nightschool.types.message import Message
from nightschool.types.steps import LabelledGroup, LabelledResponse

_LABELS = {
    **dict.fromkeys(("true", "1", "yes", "+"), True),
    **dict.fromkeys(("false", "0", "-1", "no", "-"), False),
}
_WHOLE = "a `completion` and its `label`"
_STEPS = "a list of steps in `completions` and one of their `labels`"
_SHAPES = {
    "outcome": f"{_WHOLE}, or {_STEPS}",
    "generative": f"{_WHOLE}, or {_STEPS}",
    "pairwise": f"a `chosen` and a `rejected` response, or {_WHOLE}",
    "process": _STEPS,
}


def read_labelled(root: Path, settings: ScorerSettings) -> list[LabelledGroup]:
    """The responses in `scorer.labels`, by their prompt. Each pair is a group of its own."""

    def labelled(cells: Cells) -> LabelledGroup:
        has = {name for name, cell in cells.items() if not is_blank(cell)}
        if settings.kind == "pairwise" and has & {"chosen", "rejected"}:
            pair = preference_of(cells)
            better, worse = ((text,) for text in (pair.chosen, pair.rejected))
            both = LabelledResponse(better, (True,)), LabelledResponse(worse, (False,))
            return LabelledGroup(pair.messages, both)
        if settings.kind == "process" or "completions" in has:
            return LabelledGroup(conversation_of(cells, []), (_steps(cells, settings.separator),))
        before, text = reply_in(cells, "response" if "response" in has else "completion")
        response = LabelledResponse((text,), (_label(cells.get("label")),))
        return LabelledGroup(conversation_of(cells, before), (response,))

    shape = (
        f"For the kind {settings.kind}, each row needs a `prompt`, with {_SHAPES[settings.kind]}."
    )
    path = settings.labels or ""
    pairs = []
    by_prompt: dict[tuple[Message, ...], list[LabelledResponse]] = defaultdict(list)
    for group in read_each(root, path, labelled, "scorer.labels", "cannot be used", shape):
        if len(group.responses) > 1:
            pairs.append(group)
        else:
            by_prompt[group.messages] += group.responses
    return pairs + [LabelledGroup(prompt, tuple(own)) for prompt, own in by_prompt.items()]


def _steps(cells: Cells, separator: str) -> LabelledResponse:
    steps, labels = cell_structure(cells.get("completions")), cells.get("labels")
    if isinstance(labels, str):  # A list in JSON, or as Python or NumPy prints one.
        labels = re.findall(r"""[^\s,\[\]'"]+""", labels)
    if not (isinstance(steps, list) and isinstance(labels, list) and steps):
        raise BadRow("it has no lists in `completions` and `labels`")
    if len(steps) != len(labels):
        raise BadRow(f"it has {len(steps)} steps and {len(labels)} labels")
    *earlier, last = texts = [cell_text(step) for step in steps]
    if not all(texts):
        raise BadRow("one of its steps is empty")
    return LabelledResponse(
        (*(step + separator for step in earlier), last), (*map(_label, labels),)
    )


def _label(cell: object) -> bool:
    text = cell_text(cell).removesuffix(".0")  # As pandas writes a column with a gap.
    if text.lower() not in _LABELS:
        raise BadRow(
            f"its label `{excerpt(text)}` is neither true nor false"
            if text
            else "it has no `label`"
        )
    return _LABELS[text.lower()]
