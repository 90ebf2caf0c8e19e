import random

import pytest

from nightschool.data.curation.minhash import earlier_matches
from nightschool.data.curation.wording import answer_key, arithmetic, shingles, tokens


def jaccard(first, second):
    return len(first & second) / len(first | second)


def family(seed, count, size):
    """Texts that share a part, and fill the rest from few enough words to meet by chance."""
    rng = random.Random(seed)
    common = {f"common {n}" for n in range(size // 2)}
    slots = range(size // 2)
    return [common | {f"{slot} {rng.randrange(3)}" for slot in slots} for _ in range(count)]


@pytest.mark.parametrize(("size", "threshold"), [(10, 0.8), (30, 0.8), (40, 0.75), (200, 0.6)])
def test_matches_are_those_of_comparing_every_pair(size, threshold):
    texts = family(size, 300, size)
    expected = [
        later
        for later, text in enumerate(texts)
        if any(jaccard(text, other) >= threshold for other in texts[:later])
    ]
    matches = list(earlier_matches(texts, threshold))
    assert 0 < len(expected) < len(texts) - 1
    assert [match.later for match in matches] == expected
    for later, earlier, similarity in matches:
        assert earlier < later
        assert similarity == jaccard(texts[later], texts[earlier]) >= threshold


def test_a_match_is_found_at_the_far_end_of_a_crowd():
    common = {f"common {n}" for n in range(20)}
    texts = [common | {f"{text} {n}" for n in range(10)} for text in range(2000)]
    assert list(earlier_matches([*texts, texts[-1] | {"more"}], 0.6)) == [(2000, 1999, 30 / 31)]


def test_a_name_costs_two_shingles_however_often_it_occurs():
    story = "Today {0} has 3 cats. {0} gets 2. Does {1} feed {0}'s cats?"
    ann, bob = (shingles(tokens(story.format(*who))) for who in (("Ann", "she"), ("Bob", "he")))
    assert (ann - bob, bob - ann) == ({"today ann", "ann has"}, {"today bob", "bob has"})


def test_arithmetic_is_the_numbers_and_operators_in_plain_spelling():
    question = "Mary-Jane pays $1,250.50 for three T-shirts, minus 5%. What is x-y ÷ 2?"
    assert " ".join(arithmetic(tokens(question))) == "1250.50 3 - 5 % - / 2"


@pytest.mark.parametrize(
    "spellings",
    [
        ("1200", "1,200", "1200.00", r"\$1200", "+1200"),
        ("0.5", ".5", "1/2"),
        ("x + 1", "$X+1$"),
        ("1/0", "1 / 0"),
        ("9" * 5000, "9" * 5000 + " "),
    ],
)
def test_one_answer_has_one_key(spellings):
    assert len(set(map(answer_key, spellings))) == 1


def test_different_answers_have_different_keys():
    answers = ("1", "-1", "1.2", "12", "1,2", "1/2", "", "-", "1e9999999")
    assert len(set(map(answer_key, answers))) == len(answers)
