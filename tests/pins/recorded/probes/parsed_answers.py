"""Probes of the graders of labels, sets, JSON and rankings, and of demonstrations."""

import json

from nightschool.grading.graders import grader_class

from .graders import traces, verdicts

PLAIN = ("--answer-format", "plain")


def observed(workspace, grader, cases, *options, **extra):
    """The verdicts on plain replies, their summary, and the first answer's traces in a pattern."""
    graded = verdicts(workspace, grader, cases, *PLAIN, *options)
    pairs = [(case[0], verdict[2]) for case, verdict in zip(cases, graded["lenient"], strict=True)]
    forms = ["Answer: {answer}"]
    made = traces(workspace, grader, cases[0][0], [None, "Look."], answer_formats=forms, **extra)
    return graded | made | {"summary": grader_class(grader).summary(pairs)}


def label(workspace):
    responses = ["lost_card", "Lost card.", "top_up", "lost", "It is a lost card.", "not lost_card"]
    responses += ["lost_card or top_up", "<think>lost_card</think>top up", r"\boxed{lost\_card}"]
    cases = [*(("lost_card", each) for each in responses), ("top_up", "Top up")]
    return observed(workspace, "label", cases, labels=["lost_card", "top_up"])


def sets(workspace):
    responses = ['["Blue", "red"]', "blue, red", "- red\n- blue", "red, red", "red, blue, green"]
    responses += ['["red"', 'I see ["red", "blue"] there.', "[]"]
    return observed(workspace, "set", [*(('["red", "blue"]', r) for r in responses), ("[]", "[]")])


def json_values(workspace):
    answer = '{"city": ["Oslo", "Rome"], "days": 1}'
    responses = [
        '{"days":1.0,"city":["Oslo","Rome"]}',
        f"```json\n{answer}\n```",
        f"Here it is: {answer}",
        '{"city": ["Rome", "Oslo"], "days": 1}',
        '{"city": "Oslo", "days": true}',
        '{"city": "oslo", "days": 1, "when": null}',
        '{"city": "Oslo", "city": "Rome"}',
        '{"city": "Oslo", "days": NaN}',
        '{"days": 1}',
    ]
    workspace.write("schema.json", json.dumps({"required": ["city"]}))
    cases = [(answer, each) for each in responses]
    return observed(workspace, "json", cases, "--json-schema", "schema.json")


def ranking(workspace):
    grades, order = '{"a": 1, "b": 3, "c": 1, "d": 0}', '["a", "b", "c"]'
    cases = [(grades, each) for each in ("b, c, a", "b > a", "d, b, a", "b, b, a")]
    cases += [(order, each) for each in (order, "c, b, a", "1. a\n2. c", 'So ["b", "a"].')]
    at_two = verdicts(workspace, "ranking", cases, *PLAIN, "--ndcg-at", "2")["strict"]
    return observed(workspace, "ranking", cases) | {"at two": at_two}


def none(workspace):
    reply = "<think>Greet.</think>Hello!"
    graded = verdicts(workspace, "none", [(reply, each) for each in (reply, "Bye.", "<think>")])
    return graded | traces(workspace, "none", reply, [None])


PROBES = {
    "grader label": label,
    "grader set": sets,
    "grader json": json_values,
    "grader ranking": ranking,
    "grader none": none,
}
