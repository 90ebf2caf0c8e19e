import math

import pytest
import torch

from nightschool.config.general import Lora
from nightschool.config.stages.training import PreferSettings
from nightschool.core.errors import InputError
from nightschool.data.ingest.preferences import Preference
from nightschool.models.io import load_model
from nightschool.rollouts.preference_pairs import fitting_pairs, graded_pairs, written_pair
from nightschool.training.dpo import train_on_pairs
from nightschool.training.trainer.checkpoints import Checkpoints
from nightschool.types.verdict import Verdict


@pytest.fixture
def pairs(problems, chat):
    both = zip(problems[:16], problems[16:], strict=False)
    return [written_pair(Preference(a.question, a.solution, b.solution), chat) for a, b in both]


@pytest.fixture
def dpo(tiny, chat, pairs, runtime):
    def dpo(checkpoints=None, **changes):
        settings = PreferSettings(**{"learning_rate": 3e-4, "epochs": 3.0} | changes)
        return train_on_pairs(tiny, chat, pairs, settings, runtime, 0, checkpoints)

    return dpo


@torch.no_grad()
def log_odds(model, pairs):
    """Of each chosen response against its rejected one."""

    def log_probability(prompt, response):
        logits = model(torch.tensor([prompt + response[:-1]])).logits[0, len(prompt) - 1 :]
        return logits.log_softmax(-1)[range(len(response)), list(response)].sum()

    return torch.stack(
        [
            log_probability(p.prompt, p.chosen.tokens)
            - log_probability(p.prompt, p.rejected.tokens)
            for p in pairs
        ]
    )


@pytest.mark.parametrize("lora", [None, Lora()])
def test_dpo_starts_even_and_raises_the_odds_of_the_chosen(lora, dpo, tiny, pairs):
    model, history = dpo(lora=lora)
    assert history[0]["loss"] == pytest.approx(math.log(2), abs=1e-4)
    assert history[-1]["margin"] > 0
    gains = log_odds(model, pairs) - log_odds(load_model(tiny), pairs)
    assert gains.quantile(0.25).item() > 0.05


def test_pre_dpo_starts_again_against_the_first_result(dpo, tiny, pairs):
    behind = log_odds(load_model(tiny), pairs) - log_odds(dpo(beta=0.2)[0], pairs)
    expected = -torch.nn.functional.logsigmoid(0.2 * behind).mean().item()
    assert dpo(beta=0.2, pre_dpo=True)[1][0]["loss"] == pytest.approx(expected, rel=1e-3)
    assert expected > math.log(2) + 0.05


def test_the_label_weight_scales_the_chosen_responses_cross_entropy(dpo):
    once, twice = (dpo(label_weight=w, epochs=1.0)[1][0]["loss"] - math.log(2) for w in (1.0, 2.0))
    assert twice == pytest.approx(2 * once, rel=1e-3)
    assert once > 0.01


@pytest.mark.parametrize("changes", [{"lora": Lora()}, {"pre_dpo": True}])
def test_a_resumed_run_equals_an_uninterrupted_one(changes, dpo, tmp_path, capsys):
    whole, history = dpo(Checkpoints(tmp_path, seconds=0), **changes)
    resumed, resumed_history = dpo(Checkpoints(tmp_path, seconds=0), **changes)
    assert "Resuming after step 2 of 3" in capsys.readouterr().err
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), rtol=0, atol=0)
    assert resumed_history == history


@pytest.mark.parametrize(
    ("samples", "longer", "expected"),
    [
        ("right:4 wrong:3 right:2 wrong:9", 1.5, [(2, 3, "right"), (2, 4, "shorter")]),
        ("right:4 right:6", 1.5, [(4, 6, "shorter")]),
        ("right:4 right:5", 1.5, []),
        ("right:4 right:9", None, []),
        ("cut:1 right:4", 1.5, [(4, 1, "right")]),
        ("undecided:1 right:4", 1.5, []),
        ("wrong:1 wrong:4", 1.5, []),
    ],
)
def test_pairs_from_graded_samples(samples, longer, expected, trajectory):
    def graded(kind, length):
        sample = trajectory(length, int(length), "length" if kind == "cut" else "stop")
        verdict = Verdict(kind in ("right", "cut"), "", "", failed=kind == "undecided")
        return sample.with_verdict(verdict)

    found = [*graded_pairs([graded(*each.split(":")) for each in samples.split()], longer)]
    assert [(int(p.row["chosen"]), int(p.row["rejected"]), p.reason) for p in found] == expected
    assert [(len(p.chosen.tokens), len(p.rejected.tokens), p.reason) for p in found] == expected


def test_having_no_pair_to_train_on_is_explained(pairs):
    with pytest.raises(InputError, match=r"Raise prefer\.samples"):
        fitting_pairs([], 100)
    with pytest.raises(InputError, match=r"Raise prefer\.max_length"):
        fitting_pairs(pairs, 5)
