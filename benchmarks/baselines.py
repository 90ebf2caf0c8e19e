"""What a workspace's task scores without fine-tuning, on the same rows and by the same grader.

The base model is shown the training rows that are nearest to each question, which helps it far
more than a fixed few would. For a closed set of labels, a TF-IDF classifier is trained too.
"""

import argparse
import json
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import Any

from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.neighbors import NearestNeighbors
from sklearn.pipeline import make_pipeline, make_union
from sklearn.svm import LinearSVC

from nightschool.config.settings import Settings, read_settings
from nightschool.core.telemetry import disable_telemetry
from nightschool.core.workspace import Workspace
from nightschool.data.tables import read_problems
from nightschool.grading.graders import Graders
from nightschool.rollouts.policy import open_policy
from nightschool.rollouts.rejection_sampling import own_response
from nightschool.types.message import as_turns
from nightschool.types.problem import Problem


def tf_idf() -> Any:
    """Features of words, pairs of words, and runs of two to five letters."""
    return make_union(
        TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True),
        TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True),
    )


def questions(problems: Sequence[Problem]) -> list[str]:
    return [problem.question for problem in problems]


def classified(train: Sequence[Problem], asked: Sequence[Problem]) -> list[str]:
    classifier = make_pipeline(tf_idf(), LinearSVC(random_state=0))
    classifier.fit(questions(train), [problem.answer for problem in train])
    return list(map(str, classifier.predict(questions(asked))))


def with_examples(
    train: Sequence[Problem], asked: Sequence[Problem], count: int, graders: Graders
) -> list[Problem]:
    """Each problem after its `count` nearest training rows, of which the nearest comes last."""
    features = tf_idf()
    index = NearestNeighbors(n_neighbors=count, metric="cosine")
    index.fit(features.fit_transform(questions(train)))
    nearest = index.kneighbors(features.transform(questions(asked)), return_distance=False)
    shots = [(problem.question, own_response(problem, graders) or "") for problem in train]
    return [
        replace(problem, history=tuple(as_turns(shots[row] for row in reversed(rows))))
        for problem, rows in zip(asked, nearest, strict=True)
    ]


def answered(
    workspace: Workspace, settings: Settings, model: str, asked: Sequence[Problem]
) -> list[str]:
    with (
        redirect_stdout(sys.stderr),
        open_policy(workspace, model, settings.prompt, settings.runtime) as policy,
    ):
        return [group[0].text for group in policy.sample(asked, settings.evaluate, settings.seed)]


def figures(asked: Sequence[Problem], replies: Sequence[str], graders: Graders) -> dict[str, Any]:
    verdicts = list(graders.grade_all(asked, replies, lenient=True))
    pairs = [(p.answer, verdict.extracted) for p, verdict in zip(asked, verdicts, strict=True)]
    summary = graders[asked[0].grader].summary(pairs)
    return {
        "problems": len(asked),
        "accuracy": round(sum(verdict.correct for verdict in verdicts) / len(asked), 4),
        **{name: round(value, 4) for name, value in summary.items() if isinstance(value, float)},
    }


def main() -> None:
    disable_telemetry()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workspace", type=Path, help="one in which curate has run")
    parser.add_argument("--split", choices=("dev", "test"), default="dev")
    parser.add_argument("--examples", type=int, default=5)
    options = parser.parse_args()
    workspace = Workspace(options.workspace.resolve())
    settings = read_settings(workspace.params)
    train, asked = (read_problems(workspace.split(name)) for name in ("train", options.split))

    with Graders(workspace.root) as graders:
        replies = {}
        if graders[asked[0].grader].needs_labels:
            replies["TF-IDF and a linear SVM"] = classified(train, asked)
        prompted = with_examples(train, asked, options.examples, graders)
        replies["base model with examples"] = answered(workspace, settings, "base", prompted)
        for name, texts in replies.items():
            print(json.dumps({"baseline": name, **figures(asked, texts, graders)}))


if __name__ == "__main__":
    main()
