import math
from functools import partial

import pytest
import torch

from nightschool.compression.prune import prune
from nightschool.config.general import Lora
from nightschool.config.stages.compression import DistillSettings
from nightschool.core.console import tally
from nightschool.models.io import load_model
from nightschool.training.distill.logits import DistillationTrainer, distillation_loss
from nightschool.training.distill.on_policy import distill_on_policy
from nightschool.training.sft import fine_tune
from nightschool.training.trainer.checkpoints import Checkpoints


def test_distillation_recovers_what_pruning_lost(
    tiny_teacher, chat, examples, runtime, solution_probability
):
    teacher, student = load_model(tiny_teacher), load_model(tiny_teacher)
    prune(student, 0.6, [example["input_ids"] for example in examples[:16]])
    whole, pruned = solution_probability(teacher), solution_probability(student)
    assert pruned / whole < 0.3

    # With no weight on the labels, all that the student regains comes from the teacher's logits.
    settings = DistillSettings(learning_rate=1e-3, epochs=5.0, label_weight=0.0)
    trainer = partial(DistillationTrainer, teacher, settings)
    fine_tune(student, chat, examples, settings, runtime, 0, trainer)
    assert solution_probability(student) / whole > 0.6


@pytest.mark.slow
def test_on_policy_a_student_learns_from_its_own_samples(
    tiny, tiny_teacher, chat, problems, runtime, solution_probability
):
    teacher, student = load_model(tiny_teacher), load_model(tiny)
    student.resize_token_embeddings(student.config.vocab_size + 10)
    settings = DistillSettings(learning_rate=5e-4, epochs=3.0, batch_size=32, max_tokens=24)
    history = distill_on_policy(student, teacher, chat, problems, settings, runtime, 0)
    assert len(history) == math.ceil(3 * 400 / 32)
    assert 8 < history[-1]["mean_tokens"] < 24
    assert solution_probability(student) / solution_probability(load_model(tiny)) > 1.3


@pytest.mark.parametrize("lora", [None, Lora()])
def test_on_policy_a_resumed_run_equals_a_whole_one(
    lora, tiny, tiny_teacher, chat, problems, runtime, tmp_path
):
    settings = DistillSettings(learning_rate=1e-3, batch_size=4, max_tokens=24, lora=lora)
    runtime = runtime.model_copy(update={"micro_batch_size": 2})

    def train():
        student, teacher, saved = (
            load_model(tiny),
            load_model(tiny_teacher),
            Checkpoints(tmp_path, 0),
        )
        before = tally["generated"]
        distill_on_policy(student, teacher, chat, problems[:6], settings, runtime, 0, saved)
        return student.state_dict(), tally["generated"] - before

    # The first leaves behind the checkpoint before its last step.
    (whole, drawn), (resumed, drawn_again) = train(), train()
    assert (drawn, drawn_again) == (12, 4)
    assert all(whole[name].equal(resumed[name]) for name in whole)


def test_the_loss_worked_by_formula():
    student, teacher = torch.tensor([[0.5, 0.5]]).log(), torch.tensor([[0.9, 0.1]]).log()
    divergence = 0.9 * math.log(0.9 / 0.5) + 0.1 * math.log(0.1 / 0.5)
    settings = DistillSettings(label_weight=0.25)
    loss = distillation_loss(student, teacher, torch.tensor([0]), settings)
    assert loss.item() == pytest.approx(0.25 * math.log(2) + 0.75 * divergence)


def test_a_vocabulary_padded_to_another_size_adds_no_loss():
    student, teacher = torch.tensor([[1.0, 2.0]]), torch.tensor([[1.0, 2.0, 0.0]])
    settings = DistillSettings(label_weight=0.0, temperature=2.0)
    assert distillation_loss(student, teacher, torch.tensor([0]), settings) == 0
