import pytest
import torch
from transformers import AutoModelForCausalLM

from nightschool.config.general import Lora
from nightschool.config.runtime import RuntimeSettings
from nightschool.config.stages.training import SftSettings
from nightschool.models.chat.chat_template import ChatFormat
from nightschool.models.checkpoint import Checkpoint
from nightschool.models.io import load_model
from nightschool.training.sft import fine_tune
from nightschool.training.trainer.checkpoints import Checkpoints

from .models import FAMILIES, write_model

ROWS = [{"input_ids": [5 + n, 6, 7, 8], "labels": [-100, 6, 7, 8]} for n in range(6)]


@pytest.fixture
def learn(tmp_path, monkeypatch):
    """Each call leaves behind the checkpoint before its last step, which the next call resumes."""
    monkeypatch.chdir(tmp_path)
    runtime = RuntimeSettings(device="cpu")

    def learn(model, chat, lora=None):
        settings = SftSettings(lora=lora, epochs=1.0, batch_size=2, learning_rate=1e-2)
        checkpoints = Checkpoints(tmp_path / "checkpoints", seconds=0)
        fine_tune(model, chat, ROWS, settings, runtime, 0, checkpoints=checkpoints)
        return model

    return learn


@pytest.mark.parametrize("lora", [None, Lora()], ids=["full", "lora"])
def test_a_checkpoint_with_a_vision_tower_resumes_as_a_text_model(lora, learn, tmp_path, capsys):
    write_model(FAMILIES["Gemma 3 4B and up"], tmp_path / "gemma")
    gemma = Checkpoint(str(tmp_path / "gemma"), None, "")
    chat = ChatFormat.load(gemma, "")
    whole = learn(AutoModelForCausalLM.from_pretrained(gemma.location).float(), chat, lora)
    resumed = learn(load_model(gemma), chat, lora)
    assert "Resuming after step 2 of 3" in capsys.readouterr().err
    weights = resumed.model.state_dict(), whole.get_decoder().state_dict()
    torch.testing.assert_close(*weights, rtol=0, atol=1e-4)  # A step moves a weight by about 3e-3.


def test_a_checkpoint_with_quantized_layers_is_not_resumed(learn, tiny, chat, capsys):
    packed = load_model(tiny)
    packed.model.layers[0].mlp.up_proj.weight_scale = torch.nn.Parameter(torch.ones(1))
    learn(packed, chat)
    learn(load_model(tiny), chat)
    said = capsys.readouterr().err
    assert "training starts again" in said
    assert "Resuming" not in said
