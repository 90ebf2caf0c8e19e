"""A teacher on loopback labels rows during curation."""

import itertools
from collections import defaultdict

import pytest

from nightschool.config.runtime import RuntimeSettings
from nightschool.core.errors import InputError
from nightschool.data.tables import read_problems
from nightschool.rollouts.labelling import TRIAL
from nightschool.types.problem import ANSWER_FORMATS, LABELLED_BY, TEACHER


@pytest.fixture
def unlabelled(row):
    def make(question, role="unlabelled", *, teacher=(), forms=(), **fields):
        settings = {"model": {"model": "big"}, "system": "Think.", **dict(teacher)}
        extra = {TEACHER: {"settings": settings}} | ({ANSWER_FORMATS: forms} if forms else {})
        return row(question, "", role, extra=extra, **fields)

    return make


@pytest.fixture
def label(curate, server):
    """Curate `rows` with a teacher that gives each question its `replies` in turn."""

    def run(rows, replies, **settings):
        turns = defaultdict(itertools.count)

        def script(exchange):
            options = replies[exchange.question]
            with server.lock:
                reply = options[next(turns[exchange.question]) % len(options)]
            exchange.complete(*([reply] if isinstance(reply, str) else reply))

        server.script = script
        runtime = RuntimeSettings.model_validate({"endpoint": {"url": server.url}})
        return curate(rows, runtime=runtime, **settings)

    return run


def boxed(*answers):
    return [f"So \\boxed{{{answer}}}." for answer in answers]


def kept(result, split="train"):
    problems = read_problems(result.folder / f"{split}.parquet")
    return {problem.question: problem for problem in problems if problem.source != "filler"}


def test_equal_answers_vote_together_and_the_shortest_becomes_the_solution(label, unlabelled):
    replies = [*boxed("\\frac{1}{2}", "\\frac{1}{2}", 3, 4), "\\boxed{0.5}"]
    result = label([unlabelled("Half of 1?")], {"Half of 1?": replies})
    problem = kept(result)["Half of 1?"]
    assert problem.answer in ("0.5", "\\frac{1}{2}")
    assert problem.solution == "\\boxed{0.5}"
    assert problem.extra == {LABELLED_BY: "big"}
    assert result.manifest["counts"]["model_labelled"] == 1


@pytest.mark.parametrize(
    ("replies", "teacher", "detail"),
    [
        (boxed(1, 1, 2, 3, 4), {}, "only 2 of 5 samples agree"),
        (boxed(1, 1, 2, 2, 3), {"agreement": 0.4}, "two answers tie, with 2 of 5 samples each"),
        (["I cannot say."], {}, "none of 5 samples has an answer"),
        ([*boxed(1, 1), *[("\\boxed{1} but", "length")] * 3], {}, "only 2 of 5 samples agree"),
    ],
)
def test_an_input_without_agreement_is_dropped(label, unlabelled, replies, teacher, detail):
    rows = [unlabelled(question, teacher=teacher) for question in ("Hard?", "Easy?")]
    result = label(rows, {"Hard?": replies, "Easy?": boxed(7)})
    assert kept(result).keys() == {"Easy?"}
    assert [(r["reason"], r["detail"]) for r in result.dropped] == [
        ("no label from the teacher", detail)
    ]


def test_the_teacher_is_not_asked_about_rows_that_are_dropped(label, unlabelled, row, server):
    rows = [unlabelled(f"What is {n} + 1?", cap=2, source="raw") for n in range(6)]
    rows += [unlabelled("What is 9 + 9?"), row("What is 9 + 9?", 18, "test")]
    result = label(rows, defaultdict(lambda: boxed(5)))
    assert {each.question for each in server.exchanges} == kept(result).keys()
    assert len(server.exchanges) == 2 * 5


def test_a_held_out_source_keeps_its_split(label, unlabelled):
    result = label([unlabelled("Two and two?", "unlabelled test")], {"Two and two?": boxed(4)})
    assert kept(result, "test")["Two and two?"].model_labelled
    assert not kept(result)


def test_the_audits_test_score_leaves_out_model_labelled_rows(label, unlabelled, row):
    rows = [unlabelled("Two and two?", "unlabelled test"), row("Three and one?", 4, "test")]
    result = label(rows, {"Two and two?": boxed(4)}, audit=8)
    test = read_problems(result.folder / "test.parquet")
    assert result.manifest["audit"]["test"]["n"] == len(test) - 1


def test_the_teacher_gets_its_own_system_message_and_examples(label, unlabelled, server):
    teacher = {"samples": 1, "few_shot": [{"question": "One?", "response": "\\boxed{1}"}]}
    label([unlabelled("Two?", teacher=teacher)], {"Two?": boxed(2)})
    [exchange] = server.exchanges
    said = [message["content"] for message in exchange.body["messages"]]
    assert said == ["Think.", "One?", "\\boxed{1}", "Two?"]


def test_a_teacher_that_labels_nothing_is_stopped_early(label, unlabelled, server):
    rows = [unlabelled(f"What is {n} + 1?", teacher={"samples": 1}) for n in range(2 * TRIAL)]
    with pytest.raises(InputError, match=f"labelled none of the first {TRIAL} inputs.*`Pardon.`"):
        label(rows, defaultdict(lambda: ["Pardon."]))
    assert len(server.exchanges) == TRIAL


@pytest.mark.parametrize("grader", ["math", "exact", "set"])
def test_a_repeated_apology_is_no_plain_answer(label, unlabelled, grader):
    apologies = {
        "Who?": ["I\u2019m sorry, but I can\u2019t help with that."],
        "Why?": ["<think>Hm.</think> I don't know."],
    }
    rows = [unlabelled(q, grader=grader, forms=["plain"]) for q in (*apologies, "How many?")]
    result = label(rows, apologies | {"How many?": ["7"]})
    assert kept(result).keys() == {"How many?"}
    assert {row["detail"] for row in result.dropped} == {"none of 5 samples has an answer"}


def test_an_apology_may_come_before_a_marked_answer(label, unlabelled):
    result = label([unlabelled("Two?")], {"Two?": ["I'm sorry for the wait. \\boxed{2}"]})
    assert kept(result)["Two?"].answer == "2"


def test_a_demonstration_keeps_the_teachers_reasoning(label, unlabelled):
    reply = "<think>\nBe kind.\n</think>\n\nI'm sorry to hear that."
    result = label([unlabelled("Ouch.", grader="none", teacher={"samples": 1})], {"Ouch.": [reply]})
    assert kept(result)["Ouch."].answer == reply


def test_a_rewording_of_a_trained_problem_is_not_held_out_once_it_is_labelled(
    label, unlabelled, row
):
    story = (
        "Maya buys 6 boxes of pencils for the art club at her school, and each of the boxes holds "
        "12 pencils. How many pencils does she bring to the club on the first day of the term?"
    )
    renamed = story.replace("Maya", "Ines")
    rows = [row(story, 72), unlabelled(renamed, "unlabelled test")]
    replies = {renamed: boxed(72)}
    assert label(rows, replies).questions("test") == {renamed}
    assert label(rows, replies, trained=[row(story, 72)]).questions("test") == set()
