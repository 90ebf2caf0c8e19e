"""The transform of the `slots` recipe."""

from typing import Any


def query_and_slots(row: dict[str, Any]) -> dict[str, Any]:
    """Join a query's pieces of text, and gather those that fill a slot, in the query's order."""
    slots: dict[str, list[str]] = {}
    for piece in row["data"]:
        if "entity" in piece:
            slots.setdefault(piece["entity"], []).append(piece["text"].strip())
    return {
        "question": "".join(piece["text"] for piece in row["data"]),
        "answer": {name: texts[0] if len(texts) == 1 else texts for name, texts in slots.items()},
    }
