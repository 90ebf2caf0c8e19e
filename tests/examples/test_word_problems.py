import json
import re
from pathlib import Path

from nightschool.examples.sums import digit_sums
from nightschool.examples.word_problems import problems, write_word_problems

BUNDLED = Path(__file__).parents[2] / "data/raw"


def test_the_bundled_problems_are_the_generators(tmp_path):
    write_word_problems(tmp_path)
    for file in tmp_path.iterdir():
        assert file.read_bytes() == (BUNDLED / file.name).read_bytes()
    train = [json.loads(line) for line in (tmp_path / "train.jsonl").read_text().splitlines()]
    assert {"solution" in row for row in train} == {True, False}


def test_each_answer_follows_from_the_wording():
    losing = re.compile(r"loses|sells|gives \d+ to|takes|throws")
    for problem in problems("test", 2000):
        sentences = problem["question"].split(". ")[:-1]
        changes = [
            int(re.search(r"\d+", s)[0]) * (-1 if losing.search(s) else 1) for s in sentences
        ]
        assert str(sum(changes)) == problem["answer"]


def test_the_tiny_models_have_seen_none_of_the_smoke_problems():
    seen, unseen = (set(digit_sums(pretraining=each)) for each in (True, False))
    assert len(seen) + len(unseen) == len(seen | unseen) == 1000
