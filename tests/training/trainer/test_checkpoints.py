import shutil
from functools import partial

import pytest
import torch
from transformers import MixtralConfig, MixtralForCausalLM, set_seed

from nightschool.config.general import Lora
from nightschool.config.stages.compression import DistillSettings
from nightschool.config.stages.training import SftSettings
from nightschool.core.records import write_record
from nightschool.core.workspace import Workspace
from nightschool.models.io import load_model
from nightschool.training.distill.logits import DistillationTrainer
from nightschool.training.sft import fine_tune
from nightschool.training.trainer.checkpoints import Checkpoints, checkpoints_for


class Interrupted(Checkpoints):
    """Saves at every step, and stops during step `stop`."""

    def __init__(self, folder, stop=None):
        super().__init__(folder, seconds=0)
        self.stop, self.steps = stop, []

    def on_step_end(self, args, state, control, **kwargs):
        if state.global_step == self.stop:
            raise KeyboardInterrupt
        self.steps.append(state.global_step)
        super().on_step_end(args, state, control)


@pytest.fixture(params=["sft", "sft-lora", "sft-experts", "distill"])
def five_steps(request, tiny, tiny_teacher, chat, examples, runtime):
    common = {"learning_rate": 3e-4, "lora": Lora() if "lora" in request.param else None}

    def train(checkpoints, micro_batch_size=8):
        model = load_model(tiny)
        if "experts" in request.param:
            set_seed(0)
            shape = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1}
            model = MixtralForCausalLM(MixtralConfig(vocab_size=model.config.vocab_size, **shape))
        how = runtime.model_copy(update={"micro_batch_size": micro_batch_size})
        if request.param == "distill":
            distill = DistillSettings(**common, epochs=1.0)
            trainer = partial(DistillationTrainer, load_model(tiny_teacher), distill)
            history = fine_tune(model, chat, examples[:80], distill, how, 0, trainer, checkpoints)
        else:
            sft = SftSettings(**common, epochs=2.0)
            history = fine_tune(model, chat, examples[:36], sft, how, 0, checkpoints=checkpoints)
        return model.state_dict(), history

    return train


def test_a_resumed_run_equals_an_uninterrupted_one(five_steps, tmp_path):
    weights, history = five_steps(None)
    with pytest.raises(KeyboardInterrupt):
        five_steps(Interrupted(tmp_path, stop=3))
    (tmp_path / "checkpoint-3").mkdir()
    (tmp_path / "checkpoint-3/model.safetensors").write_bytes(b"half written")

    resumed = Interrupted(tmp_path)
    resumed_weights, resumed_history = five_steps(resumed)
    assert resumed.steps == [3, 4, 5]
    torch.testing.assert_close(resumed_weights, weights, rtol=0, atol=0)
    assert resumed_history == history
    assert [path.name for path in tmp_path.glob("checkpoint-*")] == ["checkpoint-4"]


@pytest.mark.parametrize("five_steps", ["sft"], indirect=True)
def test_a_run_resumes_with_a_smaller_micro_batch(five_steps, tmp_path):
    _, history = five_steps(None)
    with pytest.raises(KeyboardInterrupt):
        five_steps(Interrupted(tmp_path, stop=3))
    _, resumed = five_steps(Interrupted(tmp_path), micro_batch_size=4)
    assert [s["loss"] for s in resumed] == pytest.approx([s["loss"] for s in history], rel=1e-3)


@pytest.mark.parametrize("five_steps", ["sft"], indirect=True)
def test_a_checkpoint_with_any_file_damaged_is_not_resumed(five_steps, damage, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        five_steps(Interrupted(tmp_path / "whole", stop=2))
    whole = Checkpoints(tmp_path / "whole", 0).newest()
    names = sorted(file.name for file in whole.iterdir())
    assert {"complete", "model.safetensors", "optimizer.pt"} < set(names)
    for name in names:
        earlier, latest = (
            shutil.copytree(whole, tmp_path / name / f"checkpoint-{n}") for n in "12"
        )
        damage(latest / name)
        assert Checkpoints(tmp_path / name, 0).newest() == earlier, name


@pytest.mark.parametrize("five_steps", ["sft"], indirect=True)
def test_a_checkpoint_without_hashes_resumes_unless_it_is_cut(five_steps, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        five_steps(Interrupted(tmp_path / "old", stop=3))
    (tmp_path / "old/checkpoint-2/complete").write_bytes(b"")  # As earlier releases left it.
    for name in ("model.safetensors", "optimizer.pt", "rng_state.pth", "trainer_state.json"):
        cut = shutil.copytree(tmp_path / "old", tmp_path / name) / "checkpoint-2" / name
        cut.write_bytes(cut.read_bytes()[:-20])
        assert Checkpoints(tmp_path / name, 0).newest() is None, name

    resumed, anew = Interrupted(tmp_path / "old"), Interrupted(tmp_path / "optimizer.pt")
    torch.testing.assert_close(five_steps(resumed)[0], five_steps(anew)[0], rtol=0, atol=0)
    assert (resumed.steps, anew.steps) == ([3, 4, 5], [1, 2, 3, 4, 5])


def test_changed_inputs_never_resume_an_old_checkpoint(runtime, tmp_path):
    workspace = Workspace(tmp_path)
    workspace.output("pin")

    def finds_one(pin, *inputs):
        write_record(workspace.pin("sft"), {"settings": pin})
        checkpoints = checkpoints_for(workspace, "sft", runtime, *inputs)
        found = checkpoints.newest()
        (checkpoints.folder / "checkpoint-1").mkdir(parents=True, exist_ok=True)
        (checkpoints.folder / "checkpoint-1/complete").write_text("{}")
        return found is not None

    assert [finds_one("a", 1), finds_one("a", 1)] == [False, True]
    assert [finds_one("a", 2), finds_one("b", 2), finds_one("a", 1)] == [False] * 3
    assert len(list(workspace.checkpoints("sft").iterdir())) == 1
