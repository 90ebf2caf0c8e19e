"""Rows that hold their problems a level down, as SQuAD's and ARC's own files do."""

from collections.abc import Iterator, Mapping

_NESTS = ("paragraphs", "qas")


def is_nest(name: str) -> bool:
    return name in _NESTS


def unnested(cells: Mapping[str, object]) -> Iterator[Mapping[str, object]]:
    """Each problem's cells, together with those of the objects around it."""
    if isinstance(question := cells.get("question"), dict) and "stem" in question:
        options = {"choices": question["choices"]} if "choices" in question else {}
        yield {**cells, "question": question["stem"], **options}
        return
    for name in _NESTS if "question" not in cells else ():
        inner = cells.get(name)
        if isinstance(inner, list) and inner and all(map(_holds_questions, inner)):
            outer = {other: cell for other, cell in cells.items() if other != name}
            yield from (each for item in inner for each in unnested(outer | item))
            return
    yield cells


def _holds_questions(item: object) -> bool:
    return isinstance(item, dict) and ("question" in item or "qas" in item)
