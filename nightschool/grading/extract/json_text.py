"""Reading JSON strictly, from a whole text, a code block or prose."""

import json
import re
from collections import Counter
from typing import Any

from pydantic import JsonValue

from nightschool.core.text import excerpt
from nightschool.grading.extract.code_blocks import last_block
from nightschool.grading.extract.parsed_answer import UnreadableError

DEEPEST = 32
"""The most levels of arrays and objects."""

_MOST_TRIES = 100
_FENCED = re.compile(r"(`{3,9})(?i:json\b)?(.*)\1", re.DOTALL)
_OPENING = re.compile(r"[{\[]")
_TOO_DEEP = f"is nested more than {DEEPEST} levels deep"


def read_json(text: str) -> JsonValue:
    """The value of a JSON text, which may be all that a code block holds."""
    try:
        value: JsonValue = json.loads(unfenced(text), object_pairs_hook=_without_duplicates)
        _check_depth(value)
        # Python reads NaN, 1e999 and half a surrogate pair, none of which can be written back.
        json.dumps(value, ensure_ascii=False, allow_nan=False).encode()
    except json.JSONDecodeError as error:
        raise UnreadableError(f"is not JSON ({error.msg}, character {error.pos + 1})") from None
    except RecursionError:
        raise UnreadableError(_TOO_DEEP) from None
    except UnicodeError:
        raise UnreadableError("has half of a Unicode surrogate pair") from None
    except ValueError:
        raise UnreadableError("has NaN, or a number that is too large") from None
    return value


def write_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def unfenced(text: str) -> str:
    fenced = _FENCED.fullmatch(text.strip())
    return (fenced[2] if fenced else text).strip()


def json_in(prose: str) -> str | None:
    """The last block of JSON in prose, or else its longest complete object or array."""
    if (block := last_block(prose, ("json",))) and block.code:
        return block.code
    found, end = [], 0
    for _ in range(_MOST_TRIES):
        if not (opening := _OPENING.search(prose, end)):
            break
        try:
            end = json.JSONDecoder().raw_decode(prose, opening.start())[1]
            found.append(prose[opening.start() : end])
        except json.JSONDecodeError as error:  # The parts of a broken value are not answers.
            end = max(error.pos, opening.end())
        except (RecursionError, ValueError):
            return None
    return max(reversed(found), key=len, default=None)


def _without_duplicates(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(fields := dict(pairs)) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise UnreadableError(f"has the key {excerpt(json.dumps(key))} twice")
    return fields


def _check_depth(value: JsonValue, depth: int = 1) -> None:
    if isinstance(value, dict | list):
        if depth > DEEPEST:
            raise UnreadableError(_TOO_DEEP)
        for each in value.values() if isinstance(value, dict) else value:
            _check_depth(each, depth + 1)
