"""Each advantage and loss: against values worked out by hand, and through the real trainer."""

import json
import math
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from nightschool.config.general import Lora
from nightschool.config.stages.rl import RlSettings
from nightschool.core.errors import InputError
from nightschool.models.io import load_model
from nightschool.training.rl.objective.amft import Demonstrations, sft_weight
from nightschool.training.rl.objective.choices import choose_loss
from nightschool.training.rl.objective.off_policy import importance_weights, rewrite_weights
from nightschool.training.rl.problems import RlProblems
from nightschool.training.trainer.checkpoints import Checkpoints
from nightschool.training.trainer.loop import UnchangedError
from nightschool.training.trainer.samples import TrainingSample
from nightschool.types.objective import LossInputs

from .parts import SHORT, ByHand, Killed, WithRoomToSpare, group, weights

RISKPO = {"advantage": "plugins/riskpo.py:advantage"}
THINKLESS = {"advantage": "plugins/thinkless.py:advantage", "loss": "plugins/thinkless.py:loss"}

pytestmark = pytest.mark.usefixtures("plugins_of_the_docs")


@pytest.mark.parametrize(
    ("changes", "answers", "expected"),
    [
        ({"method": "grpo"}, "1 2 2 2", [1.5, -0.5, -0.5, -0.5]),
        ({"method": "gspo"}, "1 2 2 2", [1.5, -0.5, -0.5, -0.5]),
        ({"method": "dr_grpo"}, "1 2 2 2", [0.75, -0.25, -0.25, -0.25]),
        ({"method": "dapo"}, "1 2 cut 2", [1.5, -0.5, -0.5]),
        ({"method": "nsr"}, "1 2 - cut", [0.1, -1, -1, -1]),
        ({"method": "nsr"}, "2 2", [-1, -1]),
        ({"method": "dr_grpo"}, "1 ? 2", [0.5, -0.5]),
        ({"method": "grpo"}, "2 2 2", [0, 0, 0]),
        ({"method": "grpo"}, "? 1", [0]),
        ({"method": "grpo"}, "? ?", [0, 0]),
        ({"method": "dr_grpo", "keep_rollouts": 2}, "2 2 2 1", [-0.5, 0.5]),
        ({"method": "rloo"}, "1 2 2 2", [1, -1 / 3, -1 / 3, -1 / 3]),
        ({"method": "rloo"}, "? 1", [0]),
        ({"method": "gspo", "advantage": "rloo"}, "1 2", [1, -1]),
        # Two answers among four are half of the most entropy, and four are all of it.
        ({"method": "seed_grpo"}, "1 1.0 2 4/2", [0.375, 0.375, -0.375, -0.375]),
        ({"method": "seed_grpo"}, "1 2 3 4", [0.375, -0.125, -0.125, -0.125]),
        ({"method": "nft"}, "1 2 2 2", [0.75, -0.75, -0.75, -0.75]),
        ({"method": "nft"}, "2 2", [0, 0]),
    ],
)
def test_advantages(changes, answers, expected):
    assert ByHand(**changes)(group(answers)) == pytest.approx(expected)


@pytest.mark.parametrize(("step", "beta"), [(0, 0.012), (1, 0.008), (2, 0.004)])
def test_tba_weighs_reward_against_the_distance_from_the_reference(step, beta):
    # Each token is 1 nat likelier than under the reference, so d is 1 / beta - 1 and -3.
    half = (1 / beta + 2) / 2
    advantages = ByHand(method="tba", steps=3)(group("1 2", lengths=[1, 3]), step=step)
    assert advantages == pytest.approx([half, -half])


def test_spo_compares_each_reward_with_its_problems_record():
    a, b, c = (group(answer, question=name) for answer, name in zip("112", "abc", strict=True))
    spo = ByHand({a.problem.id: (3, 1), c.problem.id: (1, 3)}, method="spo", rollouts=1)
    # The gains are 1/4, 1/2 and -1/4: their mean is 1/6, and their deviation sqrt(21) / 12.
    assert spo(a, b, c) == pytest.approx([value / math.sqrt(21) for value in (1, 4, -5)])

    def record():
        return [spo.objective.state[a.problem.id][key] for key in "ab"]

    counts = [0.96 * 6 + 1, 0.96 * 2]
    assert record() == pytest.approx(counts)
    for moved, kept in [(0.006, 2**-0.1), (0.06, 0.875)]:
        spo.logprob += moved
        spo(a)
        counts = [kept * counts[0] + 1, kept * counts[1]]
        assert record() == pytest.approx(counts)


def test_riskpo_of_the_docs():
    riskpo = ByHand(**RISKPO)
    # The bundles sum to 5 and 0, against quantiles of 1 and 4.5. The deviations are 2.5 and 0.5.
    worst = ((1 - 4.5) / 0.7 - 1.5 * 1 / 0.2) / 2.5 / (2.5 * 0.5)
    assert riskpo(*[group("1 2")] * 5) == pytest.approx([0, worst] * 5)
    assert riskpo.objective.state == {"quantiles": pytest.approx([1 - 0.15, 4.5 + 0.2])}


def test_thinkless_of_the_docs_prefers_a_short_right_answer():
    answers = group("1 1 2")
    first, *others = answers.rollouts
    short = replace(first, trajectory=replace(first.trajectory, text="<short>1"))
    advantages = ByHand(**THINKLESS)(replace(answers, rollouts=[short, *others]))
    assert advantages == pytest.approx([1 - 1 / 6, 0.5 - 1 / 6, -1 - 1 / 6])


LN2 = math.log(2)


@pytest.mark.parametrize(
    ("name", "advantage", "ratios", "losses", "gradient"),
    [
        ("cispo", 2, [8, 0.5], [-10 * (3 * LN2 - 3), LN2 + 3], [-10, -1]),
        ("nft", 0.75, [2, 0.5], [-0.75 * LN2, 0.75 * LN2], [-0.75, -0.75]),
        # p is 1/4, so the negative ratios are 2/3, which the floor raises, and 7/6.
        ("nft", -0.75, [2, 0.5], [0, -0.75 * math.log(7 / 6)], [0.5, 0.75 / 7]),
        ("nft", 0, [2, 0.5], [0, 0], [0, 0]),
        ("tba", 3, [2, 2], [2.5 * (3 - 2 * LN2) ** 2] * 2, [-10 * (3 - 2 * LN2)] * 2),
        (THINKLESS["loss"], 1, [1, 1], [-0.005, -1.25], [-0.005, -1.25]),
    ],
)
def test_losses(name, advantage, ratios, losses, gradient):
    """One rollout of two tokens, in an update of two rollouts and ten tokens."""
    logprobs = (torch.tensor([ratios]).log() - 3).requires_grad_()
    ones = torch.ones(1, 2)
    inputs = LossInputs(
        logprobs=logprobs,
        old_logprobs=-3 * ones,
        advantages=advantage * ones,
        entropies=ones,
        mask=ones,
        tokens=10,
        rollouts=2,
    )
    given = choose_loss(name, Path.cwd()).function(inputs)
    given.sum().backward()
    assert given[0].tolist() == pytest.approx(losses, abs=1e-5)
    assert logprobs.grad[0].tolist() == pytest.approx(gradient, abs=1e-5)


def test_the_weights_of_tokens_that_another_policy_drew():
    old, sampler = torch.tensor([[0.4, 0.1, 0.9, 0.5], [0.2, 0.2, 0.1, math.nan]]).log()
    assert importance_weights(old, sampler, 3).tolist() == pytest.approx([2, 0.5, 3, 1])
    assert rewrite_weights(old).tolist() == pytest.approx([0.16, 0.25, 0.09, 0.05 / 0.36])


ROW = TrainingSample((1, 2), (3, 4, 5), (True, False, True), (1.0,) * 3)


@pytest.fixture
def loss_of(tiny, chat, runtime):
    def loss_of(*rows, **changes):
        settings = RlSettings.model_validate(SHORT | changes)
        trainer = WithRoomToSpare(load_model(tiny).train(), None, chat, settings, runtime, seed=0)
        trainer._sampled_at = 0
        micro_batches = trainer._micro_batches_of([rows], on_policy=True)
        trainer.current_gradient_accumulation_steps = len(micro_batches)
        return sum(trainer.compute_loss(trainer.model, each) for each in micro_batches).item()

    return loss_of


@pytest.fixture
def scores(tiny):
    """The log-probabilities and entropies of ROW's three tokens, by a plain forward pass."""
    logps = load_model(tiny)(torch.tensor([[1, 2, 3, 4]])).logits[0, 1:].log_softmax(-1).detach()
    return logps[range(3), [3, 4, 5]], -(logps.exp() * logps).sum(-1)


def test_the_entropy_bonus_is_the_mean_over_the_policys_own_tokens(loss_of, scores):
    flat = replace(ROW, advantages=(0.0,) * 3)
    expected = -0.5 - 0.3 * scores[1][[0, 2]].mean().item()
    assert loss_of(ROW, flat, entropy_bonus=0.3) == pytest.approx(expected, rel=1e-4)


def test_the_sft_term_takes_its_share_of_the_loss(loss_of, scores):
    trace, term = replace(ROW, kind="demonstration"), {"weight": 0.25}
    expected = 0.75 * -1 + 0.25 * -scores[0][[0, 2]].mean().item()
    assert loss_of(ROW, trace, sft_term=term) == pytest.approx(expected, rel=1e-4)


def test_the_sft_term_fades_and_goes_through_the_traces(train_set, chat):
    settings = RlSettings(steps=5, problems_per_step=12, sft_term={"weight": 0.4})
    assert [sft_weight(settings, n) for n in range(5)] == pytest.approx([0.4, 0.3, 0.2, 0.1, 0])
    rows = Demonstrations(train_set, chat, settings, seed=0).rows
    shown = {(row.prompt, chat.response(row.completion)) for row in rows(0) + rows(1)}
    assert shown == {(chat.prompt(p.question), p.solution) for p in train_set.problems}
    assert rows(4) == []
    with pytest.raises(InputError, match="at most 5 tokens"):
        Demonstrations(train_set, chat, RlSettings(sft_term={}, max_tokens=5), seed=0)


def test_a_stale_token_is_weighted_by_its_capped_ratio(loss_of, scores):
    drawn_with = scores[0] - torch.tensor([8, 1, 0.5]).log()
    stale = replace(ROW, sampler_logprobs=tuple(drawn_with.tolist()))
    assert loss_of(stale) == pytest.approx(-1)
    assert loss_of(stale, importance_cap=2.0) == pytest.approx(-(2 + 0.5) / 2, rel=1e-4)
    assert loss_of(stale, ROW, replay={}) == pytest.approx(-(3 + 0.5 + 2) / 4, rel=1e-4)
    cispo = -(2 * scores[0][0] + 0.5 * scores[0][2]).item() / 2
    assert loss_of(stale, method="cispo", importance_cap=2.0) == pytest.approx(cispo, rel=1e-4)


def test_a_rewrite_is_shaped_and_its_neighbour_is_not(loss_of, scores):
    shaped = rewrite_weights(scores[0][[0, 2]]).sum().item()
    assert loss_of(replace(ROW, kind="rewrite"), ROW) == pytest.approx(-(shaped + 2) / 4, rel=1e-4)


@pytest.mark.parametrize(
    ("common", "change"),
    [
        ({}, {"method": "rloo"}),
        ({"loss": "dapo"}, {"advantage": "spo"}),
        ({"method": "dr_grpo"}, {"advantage": "seed_grpo"}),
        ({"updates": 4}, {"loss": "cispo"}),
        ({"updates": 4, "method": "dr_grpo", "format_reward": 0.0}, {"method": "nft"}),
        ({"steps": 2, "method": "dr_grpo"}, {"method": "tba"}),
        ({}, {"entropy_bonus": 0.3}),
        ({}, {"sft_term": {}}),
        ({"method": "cispo"}, {"top_entropy": 0.2}),
        ({}, RISKPO),
        ({"advantage": THINKLESS["advantage"]}, THINKLESS),
    ],
    ids=str,
)
def test_a_part_moves_the_weights_elsewhere(common, change, update):
    common = {"temperature": 1.0} | common
    plain = update(**common)
    assert (update(**common | change) - plain).norm() > 0.02 * plain.norm()


def test_the_entropy_bonus_raises_the_entropy(rl):
    first, *_, last = rl(steps=4, entropy_bonus=5.0, learning_rate=5e-4)
    assert last["entropy"] > 1.5 * first["entropy"]


@pytest.mark.parametrize(
    "changes", [{"method": "tba", "updates": 2}, {"entropy_bonus": 1.0, "sft_term": {}}], ids=str
)
def test_the_micro_batch_does_not_change_the_gradient(changes, rl, runtime):
    def norm(size):
        small = runtime.model_copy(update={"micro_batch_size": size})
        return rl(runtime=small, steps=1, temperature=1.5, **changes)[0]["grad_norm"]

    assert norm(4) == pytest.approx(norm(32), rel=1e-2)


def test_spo_trains_on_single_rollouts_and_its_records_survive_a_kill(rl, train_set, tmp_path):
    spo = {"method": "spo", "rollouts": 1, "select": "uncertain", "steps": 4, "temperature": 1.3}
    spo["train_set"] = replace(train_set, problems=train_set.problems[:10])
    assert [step["rollouts"] for step in rl(**spo)] == [8] * 4
    whole = weights(rl.model)
    with pytest.raises(KeyboardInterrupt):
        rl(**spo, checkpoints=Killed(tmp_path / "saved", seconds=0))
    rl(**spo, checkpoints=Checkpoints(tmp_path / "saved", seconds=0))
    assert weights(rl.model).equal(whole)


WATCHING = """
import json, pathlib

def advantage(batch):
    first = batch.groups[0][0]
    seen = [first.prompt, first.tokens, first.turns, first.turn_rewards, first.reward, first.right]
    seen += [batch.logprobs(first), batch.entropies(first), batch.reference_logprobs(first)]
    pathlib.Path(f"seen-{batch.step}.json").write_text(json.dumps(seen))
    return [[batch.entropies(each) for each in group] for group in batch.groups]
"""


@pytest.mark.parametrize("changes", [{"kl": 1e-9}, {"lora": Lora()}], ids=["kl", "lora"])
def test_an_advantage_sees_the_policy_and_gives_each_token_its_own(
    changes, rl, tiny, tmp_path, trained_on
):
    (tmp_path / "mine.py").write_text(WATCHING)
    rl(advantage="mine.py:advantage", temperature=1.3, learning_rate=1e-3, **changes)
    for step in (0, 1):
        seen = json.loads((tmp_path / f"seen-{step}.json").read_text())
        prompt, tokens, turns, turn_rewards, reward, right, logprobs, entropies, reference = seen
        logits = load_model(tiny)(torch.tensor([prompt + tokens])).logits[0, len(prompt) - 1 : -1]
        start = torch.distributions.Categorical(logits=logits.detach() / 1.3)
        at_first = pytest.approx(start.log_prob(torch.tensor(tokens)).tolist(), abs=1e-4)
        assert reference == at_first
        assert (logprobs == at_first) == (step == 0)
        assert (entropies == pytest.approx(start.entropy().tolist(), abs=1e-4)) == (step == 0)
        assert (turns, turn_rewards) == ([0] * len(tokens), [right])
        assert right <= reward <= right + 0.1
        assert trained_on[step].rows[0][0].advantages == tuple(entropies)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return 1 / 0", r"raised ZeroDivisionError.*\(mine.py, line 2\)"),
        ("pass", "gave None in place of a list for the 1 groups"),
        ("return [1.0, 1.0]", "gave 2 values for the 1 groups"),
        ("return [[1.0]]", "gave 1 values for the 2 rollouts"),
        ("return [[[1.0], 1.0]]", "gave 1 values for the 3 tokens"),
        ("return [[1.0, float('nan')]]", "gave nan, which is not a finite"),
        ("return [['1', 1]]", "gave '1'"),
        ("batch.state[1] = 2; return [[1, 1]]", "JSON cannot hold"),
        ("batch.state['a'] = {1}; return [[1, 1]]", "JSON cannot hold"),
    ],
)
def test_a_broken_advantage_stops_the_work(body, message, tmp_path):
    (tmp_path / "mine.py").write_text(f"def f(batch):\n    {body}")
    with pytest.raises(InputError, match=f"The advantage mine.py:f .*{message}"):
        ByHand(advantage="mine.py:f")(group("1 2", lengths=[3, 3]))


def test_gspo_refuses_advantages_that_it_would_average(tmp_path):
    (tmp_path / "mine.py").write_text("def f(batch): return [[[1, -1], 0]]")
    with pytest.raises(InputError, match="would average"):
        ByHand(advantage="mine.py:f", loss="gspo")(group("1 2", lengths=[2, 2]))


def test_a_loss_does_not_train_on_what_the_filter_dropped(rl, train_set, tmp_path):
    (tmp_path / "mine.py").write_text("def f(given): return given.logprobs")
    hopeless = RlProblems([replace(each, answer="77") for each in train_set.problems])
    with pytest.raises(UnchangedError):
        rl(hopeless, loss="mine.py:f", filter={"rounds": 1}, steps=1, problems_per_step=1)


def test_an_advantage_may_give_tensors_and_arrays(tmp_path):
    source = "import numpy, torch\nf = lambda batch: [[torch.arange(2), numpy.float32(3)]]"
    (tmp_path / "mine.py").write_text(source)
    rows = ByHand(advantage="mine.py:f").rows(group("1 2", lengths=[2, 2]))
    assert [row.advantages for row in rows] == [(0, 1), (3, 3)]


@pytest.mark.parametrize(
    ("setting", "body", "message"),
    [
        ("loss", "given.logprobs.mean()", r"gave the shape \(\)\. Make it give each token's"),
        ("loss", "given.logprobs.log()", "gave NaN or infinity"),
        ("loss", "given.advantages", "has no gradient"),
        ("loss", "given.rewards", r"raised AttributeError.*line 1"),
        ("advantage", "given.reference_logprobs(given.groups[0][0])", r"Set rl\.kl above 0"),
    ],
)
def test_a_broken_function_stops_the_trainer(setting, body, message, rl, tmp_path):
    (tmp_path / "mine.py").write_text(f"def f(given): return {body}")
    with pytest.raises(InputError, match=message):
        rl(**{setting: "mine.py:f"}, problems_per_step=1)
