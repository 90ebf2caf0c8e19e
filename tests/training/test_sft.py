import pytest
import torch
from trl import SFTConfig

from nightschool.config.general import Lora
from nightschool.config.stages.training import SftSettings
from nightschool.core.errors import InputError, NightschoolError
from nightschool.models.io import load_model
from nightschool.training.sft import fine_tune
from nightschool.training.trainer.examples import fitting_examples
from nightschool.training.trainer.loop import on_one_device


@pytest.mark.parametrize(("lora", "rate"), [(None, 5e-4), (Lora(), 1e-3)], ids=["full", "lora"])
def test_sft_learns(lora, rate, tiny, chat, examples, runtime, solution_probability):
    model = load_model(tiny)
    before, names = solution_probability(model), list(model.state_dict())
    embedding = model.get_input_embeddings().weight.clone()
    settings = SftSettings(learning_rate=rate, epochs=2.0, lora=lora)

    history = fine_tune(model, chat, examples, settings, runtime, seed=0)

    assert len(history) == 50
    assert solution_probability(model) / before > 1.4
    assert list(model.state_dict()) == names
    assert torch.equal(model.get_input_embeddings().weight, embedding) == (lora is not None)


def test_the_micro_batch_does_not_change_the_result(tiny, chat, examples, runtime):
    def losses(size):
        smaller = runtime.model_copy(update={"micro_batch_size": size})
        settings = SftSettings(learning_rate=1e-4, epochs=1.0, batch_size=12)
        uneven = [{k: v[: len(v) - n % 7] for k, v in e.items()} for n, e in enumerate(examples)]
        history = fine_tune(load_model(tiny), chat, uneven[:120], settings, smaller, seed=0)
        return [step["loss"] for step in history]

    assert losses(5) == pytest.approx(losses(12), rel=1e-3)


def test_a_single_step_still_trains(tiny, chat, examples, runtime):
    history = fine_tune(load_model(tiny), chat, examples[:3], SftSettings(epochs=1.0), runtime, 0)
    assert len(history) == 1


@pytest.mark.parametrize(("rate", "cause"), [(1e-60, "changed no weight"), (1e20, "diverged")])
def test_a_useless_run_is_a_failure(rate, cause, tiny, chat, examples, runtime):
    with pytest.raises(NightschoolError, match=cause):
        fine_tune(
            load_model(tiny), chat, examples[:48], SftSettings(learning_rate=rate), runtime, 0
        )


def test_a_long_trace_is_left_out_and_never_cut(chat):
    traces = [{"question": "Q", "response": "a" * length} for length in (5, 50)]
    (kept,) = fitting_examples(traces, chat, 20, "sft")
    assert kept["labels"][-1] in chat.stop_tokens
    with pytest.raises(InputError, match=r"shortest being 10.*sft\.max_length"):
        fitting_examples(traces, chat, 9, "sft")


def test_running_out_of_memory_turns_on_gradient_checkpointing(tiny, chat, examples, runtime):
    def losses(runs_out):
        model = load_model(tiny)

        def hook(*_):
            if runs_out(model):
                raise torch.OutOfMemoryError

        model.model.norm.register_forward_hook(hook)
        history = fine_tune(model, chat, examples[:48], SftSettings(), runtime, seed=0)
        return [step["loss"] for step in history], model.is_gradient_checkpointing

    roomy, checkpointing = losses(lambda _: False)
    assert not checkpointing
    assert losses(lambda model: not model.is_gradient_checkpointing) == (pytest.approx(roomy), True)
    with pytest.raises(NightschoolError, match="micro_batch_size"):
        losses(lambda _: True)


def test_a_second_gpu_is_left_alone():
    config = SFTConfig(use_cpu=True, bf16=False, per_device_train_batch_size=4)
    config._n_gpu = 2
    assert config.train_batch_size == 8
    assert on_one_device(config).train_batch_size == 4
