"""Training each kind of scorer, saving it, and scoring with what was saved."""

import math
from dataclasses import replace

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification, AutoTokenizer

from nightschool.config.general import Lora
from nightschool.config.stages.scorer import ScorerSettings
from nightschool.core.errors import InputError
from nightschool.evaluation.scorer import measure_scorer
from nightschool.models.checkpoint import Checkpoint
from nightschool.models.scorer import save_scorer
from nightschool.rollouts.search.verifier import Response, Verifier
from nightschool.training.scorer.rows import ScorerRows
from nightschool.training.scorer.train import train_scorer
from nightschool.training.trainer.checkpoints import Checkpoints
from nightschool.types.steps import LabelledGroup, LabelledResponse

from .scorer_parts import form_of, groups_of, rows_of


@pytest.fixture
def train(tiny, chat, problems, runtime, tmp_path):
    def train(kind, count=128, runtime=runtime, checkpoints=None, **changes):
        settings = ScorerSettings(
            **{"kind": kind, "learning_rate": 2e-3, "batch_size": 8} | changes
        )
        rows = rows_of(chat, problems[:count], settings)
        model, train.history = train_scorer(
            tiny, form_of(chat, settings), rows, settings, runtime, 0, checkpoints
        )
        train.weights = torch.nn.utils.parameters_to_vector(model.parameters()).detach()
        save_scorer(model, form_of(chat, settings), tmp_path / "scorer", torch.float32)
        return Verifier(Checkpoint(str(tmp_path / "scorer"), None, "scorer"), runtime)

    return train


@pytest.mark.parametrize(
    ("kind", "lora"),
    [("outcome", Lora()), ("pairwise", None), ("process", None), ("generative", None)],
)
def test_each_kind_learns_and_scores_as_plain_transformers_does(kind, lora, train, problems):
    verifier = train(kind, lora=lora)
    figures = measure_scorer(verifier, groups_of(problems[-32:]))
    assert figures["auroc"] > 0.9
    assert figures["best_of_k"]["1"]["right"] == 0.5 < 0.9 < figures["best_of_k"]["2"]["right"]

    asked = [Response(g.messages, r.text) for g in groups_of(problems[-2:]) for r in g.responses]
    ours, (question,) = verifier(asked)[-1], asked[-1].messages
    if kind == "process":
        assert ours.steps[0] > 0.5 > ours.steps[1] >= ours.whole == min(ours.steps)
        (prefix,) = verifier([asked[-1]._replace(text=asked[-1].text[:11], ended=False)])
        assert prefix.steps == pytest.approx(ours.steps[:2], abs=1e-5)
        tokenizer = AutoTokenizer.from_pretrained("scorer")
        ids = tokenizer(
            f"<|user|>{question.content}<|end|><|assistant|>{asked[-1].text[:11]}"
        ).input_ids
        logps = (
            AutoModelForCausalLM.from_pretrained("scorer")(torch.tensor([ids]))
            .logits[0]
            .log_softmax(-1)
        )
        yes, no = logps[-1, tokenizer.convert_tokens_to_ids(["Y", "N"])]
        least = min(logps[n - 1, ids[n]] for n in range(-11, 0))
        assert ours.steps[1] == pytest.approx(
            (yes - no + least).sigmoid().item(), rel=1e-3, abs=1e-9
        )
        return
    turns = [question.as_record(), {"role": "assistant", "content": asked[-1].text}]
    tokenizer = AutoTokenizer.from_pretrained("scorer")
    if kind == "generative":
        turns.append({"role": "user", "content": "Is that right?"})
        inputs = tokenizer.apply_chat_template(
            turns, add_generation_prompt=True, return_tensors="pt"
        )
        logits = AutoModelForCausalLM.from_pretrained("scorer")(**inputs).logits[0, -1]
        theirs = logits[tokenizer.convert_tokens_to_ids(["Y", "N"])].softmax(0)[0]
    else:
        inputs = tokenizer.apply_chat_template(turns, return_tensors="pt")
        model = AutoModelForSequenceClassification.from_pretrained("scorer")
        theirs = model(**inputs).logits.sigmoid()
    assert ours.whole == pytest.approx(theirs.item(), abs=1e-4)


@pytest.mark.parametrize(
    ("kind", "changes", "loss"),
    [("outcome", {}, math.log(2)), ("pairwise", {"margin": 1.0}, math.log(1 + math.e))],
)
def test_the_first_loss_is_that_of_scores_of_0_however_a_step_is_split(
    kind, changes, loss, train, runtime
):
    train(kind, 10, **changes)
    whole = [step["loss"] for step in train.history]
    train(kind, 10, runtime.model_copy(update={"micro_batch_size": 2}), **changes)
    assert whole[0] == pytest.approx(loss, abs=1e-3)
    assert [step["loss"] for step in train.history] == pytest.approx(whole, abs=1e-3)


@pytest.mark.parametrize(("kind", "lora"), [("outcome", Lora()), ("pairwise", None)])
def test_a_resumed_run_equals_an_uninterrupted_one(kind, lora, train, tmp_path):
    class Killed(Checkpoints):
        def on_step_end(self, args, state, control, **kwargs):
            if state.global_step == 3:
                raise KeyboardInterrupt
            super().on_step_end(args, state, control)

    train(kind, 8, lora=lora, batch_size=2)
    whole = train.weights
    with pytest.raises(KeyboardInterrupt):
        train(kind, 8, lora=lora, batch_size=2, checkpoints=Killed(tmp_path / "saved", 0))
    assert (tmp_path / "saved/checkpoint-2").is_dir()
    train(kind, 8, lora=lora, batch_size=2, checkpoints=Checkpoints(tmp_path / "saved", math.inf))
    assert torch.allclose(train.weights, whole, atol=1e-6)


def rows(chat, problem, kind, *verdicts, **changes):
    """One prompt for each text of `verdicts`, with a response for each of its letters."""
    settings = ScorerSettings(kind=kind, **changes)
    groups = (
        LabelledGroup(
            replace(problem, question=f"{n}").messages,
            tuple(LabelledResponse((each,), (each.isupper(),)) for each in letters),
        )
        for n, letters in enumerate(verdicts)
    )
    return ScorerRows.of(groups, form_of(chat, settings), settings)


def test_a_generative_scorer_sees_as_many_of_each_verdict(chat, problems):
    data = rows(chat, problems[0], "generative", "AAbcd", "Befgh")
    said = [chat.response(row["labels"][-1:]) for row in data.rows]
    assert (said.count("Y"), said.count("N"), data.counts["right"]) == (7, 7, 2)


def test_every_response_is_paired_and_a_prompts_rows_stay_together(chat, problems):
    data = rows(chat, problems[0], "pairwise", "ABcde", "F", "Gh")
    pairs = [
        [chat.response(row[s][-2:]) for s in ("chosen_ids", "rejected_ids")] for row in data.rows
    ]
    assert pairs == [["A", "c"], ["B", "d"], ["A", "e"], ["G", "h"]]
    assert {tuple(data.order(1, seed)) for seed in range(9)} == {(0, 1, 2, 3), (3, 0, 1, 2)}
    assert len(data.order(1.5, 0)) == 6


@pytest.mark.parametrize(
    ("kind", "verdicts", "changes", "message"),
    [
        ("outcome", ["AB"], {}, "2 right and 0 wrong"),
        ("pairwise", ["A", "b"], {}, "no pair"),
        ("outcome", ["Ab"], {"max_length": 2}, "Raise scorer.max_length"),
    ],
)
def test_labels_that_teach_nothing_are_refused(kind, verdicts, changes, message, chat, problems):
    with pytest.raises(InputError, match=message):
        rows(chat, problems[0], kind, *verdicts, **changes)


@pytest.mark.parametrize("reasoning", [True, False])
def test_the_scorer_reads_the_reasoning_unless_told_not_to(reasoning, chat, problems):
    form = form_of(chat, ScorerSettings(reasoning=reasoning))
    tokens = form.encode(problems[0].messages, ["<think>why</think>so<|end|>"]).tokens
    assert ("why" in chat.response(tokens), tokens.count(chat.pad_token)) == (reasoning, 2)
