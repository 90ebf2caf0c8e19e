from pathlib import Path

import pytest

from nightschool.core.errors import InputError
from nightschool.grading.graders import Graders
from nightschool.types.problem import ANSWER_FORMATS, Problem

graders = Graders(Path())
WEATHER = '{"city": "Oslo", "when": {"day": 1, "sure": true}}'


def posed(answer, **extra):
    return Problem("Fill it.", answer, grader="json", extra={ANSWER_FORMATS: ["plain"], **extra})


@pytest.mark.parametrize(
    ("answer", "response", "score"),
    [
        (WEATHER, '{"when":{"sure":true,\n"day":1.0},"city":"\\u004fslo"}', 1),
        (WEATHER, f"```json\n{WEATHER}\n```", 1),
        (WEATHER, '{"city": "Oslo", "when": {"day": 1, "sure": 1}}', 2 / 3),
        (WEATHER, '{"city": "Oslo", "when": {"day": "1", "sure": true}}', 2 / 3),
        (WEATHER, '{"city": "oslo", "when": {"day": 1, "sure": true}}', 2 / 3),
        (WEATHER, '{"city": "Oslo", "day": 1, "sure": true}', 1 / 3),
        (WEATHER, '{"city": "Oslo", "when.day": 1, "when.sure": true}', 1 / 3),
        (WEATHER, '{"city": "Oslo"}', 2 / 4),
        (WEATHER, '{"city": ["Oslo", "Oslo", "Rome"]}', 2 / 6),
        (WEATHER, "{}", 0),
        ('{"a": [1, 2]}', '{"a": [2, 1]}', 0.99),
        ('{"a": 1}', '{"a": 1, "b": null}', 0.99),
        ('{"a": 1, "b": null}', '{"a": 2, "b": null}', 0),
        ('[{"a": 1, "b": 2}]', '[{"a": 1, "b": 3}]', 1 / 2),
        ("{}", "{ }", 1),
        ("{}", "[]", 0),
        ("null", "null", 1),
        ("9007199254740993", "9007199254740992", 0),
    ],
)
def test_the_score_is_f1_over_values(answer, response, score):
    assert graders.grade(posed(answer), response).score == pytest.approx(score)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ('{"a": 2, "a": 1}', 'has the key "a" twice'),
        ('{"a": NaN}', "has NaN"),
        ('{"a": 1e999}', "has NaN, or a number that is too large"),
        ('{"a": "\\ud800"}', "has half of a Unicode surrogate pair"),
        ("{'a': 1}", "is not JSON"),
        ('{"a": 1} {"a": 2}', "is not JSON"),
        ('{"b": {"a": 1}, "c":', "is not JSON"),
        ("[" * 33 + "]" * 33, "is nested more than 32 levels deep"),
    ],
)
def test_what_is_not_json_is_neither_an_answer_nor_a_reference(text, reason):
    verdict = graders.grade(posed('{"a": 1}'), text)
    assert (verdict.score, verdict.extracted) == (0, None)
    assert verdict.reason.startswith(f"the answer {reason}")
    assert graders.grade(posed('{"a": 1}'), text, lenient=True).score == 0
    assert graders.reference_fault(posed(text)).startswith(f"the reference {reason}")


@pytest.mark.parametrize(
    ("response", "by_default"),
    [(f"Here:\n```json\n{WEATHER}\n```\nBye.", True), (f"See {{this}}: {WEATHER} [1]", False)],
)
def test_json_in_prose(response, by_default):
    assert not graders.grade(posed(WEATHER), response).correct
    assert graders.grade(posed(WEATHER), response, lenient=True).correct
    assert graders.grade(Problem("", WEATHER, grader="json"), response).correct == by_default


def test_an_answer_that_breaks_the_schema_earns_nothing():
    schema = {
        "properties": {"a": {"$ref": "#/$defs/whole"}},
        "$defs": {"whole": {"type": "integer"}},
    }
    problem = posed('{"a": 1, "b": 2}', schema=schema)
    assert graders.grade(problem, '{"a": 3, "b": 2}').score == 0.5
    verdict = graders.grade(problem, '{"a": "3", "b": 2}')
    assert (verdict.score, verdict.extracted) == (0, None)
    assert verdict.reason.endswith("'3' is not of type 'integer', at $.a")
    assert "does not meet the schema" in graders.reference_fault(posed('{"a": 0.5}', schema=schema))
    assert '"$defs"' in graders["json"].describe_answer(problem)


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ({"type": "text"}, "not a valid JSON Schema.*at \\$.type"),
        ({"pattern": "("}, "not a valid JSON Schema"),
        ({"$schema": 7}, "not a valid JSON Schema"),
        ({"$ref": "#"}, "leads back to itself"),
        ({"properties": {"unused": {"$ref": "#/$defs/absent"}}}, "not within it"),
    ],
)
def test_a_bad_schema_is_a_clear_error(schema, message):
    with pytest.raises(InputError, match=message):
        graders.reference_fault(posed("{}", schema=schema))


@pytest.mark.parametrize("keyword", ["$ref", "$dynamicRef"])
def test_a_schema_is_never_fetched(keyword, tmp_path):
    (tmp_path / "any.json").write_text("{}")
    with pytest.raises(InputError, match="Schemas are never fetched"):
        graders.grade(posed("{}", schema={keyword: (tmp_path / "any.json").as_uri()}), "{}")


def test_slot_f1():
    pairs = [
        ('{"city": ["Oslo", "Rome"], "day": "today"}', '{"city": "Rome", "day": "to day"}'),
        ('{"city": "Bern", "at": {"hour": 9}}', '{"city": "Bern", "at": {"hour": 9}, "mood": 1}'),
        ('{"city": "Graz", "day": null}', None),
    ]
    # 3 found. Oslo, today and Graz are missed, and "to day" and the mood are extra.
    assert graders["json"].summary(pairs) == {
        "micro_f1": 6 / 11,
        "f1_by_field": {"at.hour": 1, "city": 4 / 6, "day": 0},
    }


def test_in_slot_f1_an_entity_is_right_only_as_a_whole():
    wanted = '[{"is": "city", "text": "Nice"}, {"is": "mood", "text": "fine"}]'
    swapped = '[{"is": "mood", "text": "Nice"}, {"is": "city", "text": "fine"}]'
    assert graders["json"].summary([(wanted, swapped), (wanted, wanted)])["micro_f1"] == 0.5
