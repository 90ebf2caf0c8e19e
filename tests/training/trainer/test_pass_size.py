from functools import partial

import pytest
import torch

from nightschool.config.stages.compression import DistillSettings
from nightschool.config.stages.training import SftSettings
from nightschool.models import chunked_logits
from nightschool.models.io import load_model
from nightschool.models.shape import ModelShape
from nightschool.training.distill.logits import DistillationTrainer
from nightschool.training.memory import USABLE, TrainingMemory
from nightschool.training.sft import fine_tune
from nightschool.training.trainer import pass_size


def figures(history):
    return [step[name] for step in history for name in ("loss", "grad_norm")]


@pytest.mark.parametrize(("room_for", "checkpointing"), [(16, False), (3, False), (0.9, True)])
def test_passes_fit_the_memory_and_change_no_gradient(
    room_for, checkpointing, tiny, chat, examples, runtime, monkeypatch
):
    settings, rows = SftSettings(epochs=1.0), examples[:32]
    roomy = fine_tune(load_model(tiny), chat, rows, settings, runtime, 0)

    memory = TrainingMemory(ModelShape.of(tiny.config()), settings, itemsize=4)
    need = memory.total(room_for, len(rows[0]["input_ids"]), checkpointing=False) - memory.weights
    monkeypatch.setattr(pass_size, "free_memory", lambda _: need / USABLE + 2)
    model, passes = load_model(tiny), []
    model.model.embed_tokens.register_forward_hook(
        lambda *_: passes.append(model.is_gradient_checkpointing)
    )
    history = fine_tune(model, chat, rows, settings, runtime, 0)
    assert passes == [checkpointing] * {16: 2, 3: 12, 0.9: 32}[room_for]
    assert figures(history) == pytest.approx(figures(roomy), rel=1e-4)


def test_distillation_in_chunks_has_the_gradient_of_the_whole(
    tiny, tiny_teacher, chat, examples, runtime, monkeypatch
):
    def learn():
        student, teacher, widths, gradients = load_model(tiny), load_model(tiny_teacher), [], []
        student.lm_head.weight.register_hook(gradients.append)
        student.model.layers[0].mlp.up_proj.weight.register_hook(gradients.append)
        project = teacher.lm_head.forward
        teacher.lm_head.forward = lambda rows: widths.append(len(rows)) or project(rows)
        settings = DistillSettings(epochs=1.0, temperature=2.0)
        trainer = partial(DistillationTrainer, teacher, settings)
        fine_tune(student, chat, examples[:16], settings, runtime, 0, trainer)
        return max(widths), gradients

    all_tokens, whole = learn()
    monkeypatch.setattr(chunked_logits, "MOST_LOGITS", 50 * tiny.config()["vocab_size"])
    chunk, chunked = learn()
    assert all_tokens > 4 * chunk == 200
    torch.testing.assert_close(chunked, whole)
