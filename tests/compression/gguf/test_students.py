"""Trimmed and narrowed students, in llama-server against the models that they were made from."""

import pytest
import torch

from nightschool.compression.gguf.convert import write_gguf
from nightschool.compression.gguf.support import check_exportable
from nightschool.compression.narrow import keep_channels, strongest_channels
from nightschool.compression.trim import TokenUse, save_trimmed
from nightschool.core.workspace import Workspace
from nightschool.models.chat.chat_template import ChatFormat
from nightschool.models.checkpoint import named_checkpoint
from nightschool.models.io import load_model, save_model

TASK = "I'LL pay 12345 apples"
UNSEEN = "It's  what the model and the user say:\n\n    naïve 你好 🙂 a pear"
GEMMA = {"head_dim": 16, "query_pre_attn_scalar": 16, "sliding_window_pattern": 2}
FAMILIES = {
    "Phi-3": ("phi3", {}),
    "Gemma 3": ("gemma3_text", GEMMA | {"sliding_window": 8}),
    "Mistral": ("llama", {}),
}


@pytest.fixture
def check_student(same_prompts, same_probabilities, tmp_path):
    def check_student(source, system, size, width):
        chat = ChatFormat.load(source, system)
        kept = TokenUse(chat, [chat.prompt(TASK)]).kept(size)
        assert len(kept) < len(chat.tokenizer) - 20
        trimmed = save_trimmed(source, source, system, kept, tmp_path / "trimmed")
        model, ours = load_model(trimmed), ChatFormat.load(trimmed, system)
        assert len(ours.prompt(TASK)) == len(chat.prompt(TASK))
        assert len(ours.prompt(UNSEEN)) > len(chat.prompt(UNSEEN))
        keep_channels(model, strongest_channels(model, width, [ours.prompt(TASK)]))
        student = save_model(model, ours, tmp_path / "student", torch.float32)

        check_exportable(student)
        model, ours = load_model(student), ChatFormat.load(student, system)
        write_gguf(model, ours, "F16", tmp_path / "m.gguf")
        same_prompts(tmp_path / "m.gguf", ours, [[TASK], [TASK, "a pear", UNSEEN]])
        same_probabilities(tmp_path / "m.gguf", model, ours, ours.prompt(UNSEEN))

    return check_student


@pytest.mark.parametrize(
    "family", ["Phi-3", "Gemma 3", pytest.param("Mistral", marks=pytest.mark.acceptance)]
)
def test_llama_server_runs_a_student_with_sentence_piece(
    family, check_student, sentence_piece, random_model, tmp_path
):
    chat = sentence_piece(family)
    model = random_model(*FAMILIES[family], vocab_size=len(chat.tokenizer))
    check_student(save_model(model, chat, tmp_path / "source", torch.float32), chat.system, 1, 64)


@pytest.mark.acceptance
def test_llama_server_runs_a_student_of_smollm2(check_student, tmp_path):
    source = named_checkpoint(Workspace(tmp_path), "HuggingFaceTB/SmolLM2-135M-Instruct")
    check_student(source, "Be brief.", 2000, 1280)
