"""Every command and every Python block of the tutorial, in order and as it is printed."""

import json
import os
import random
import re
import shutil
import socket
from itertools import product
from pathlib import Path

import pytest

from nightschool.core.records import read_manifest

TUTORIAL = Path(__file__).parents[2] / "docs/tutorial.md"
MODELS = "HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM2-360M-Instruct"
WORDS = (
    "A shop has ",
    " pens. It sells ",
    " and then gets ",
    " more. How many pens does it have now?",
)
SYSTEM = "Solve step by step."


def script(port):
    """The blocks after the installation, as one shell script. Only the port is changed."""
    page = TUTORIAL.read_text(encoding="utf-8").replace("8080", str(port))
    installation, *blocks = re.findall(r"^```(\w*)\n(.*?)^```", page, re.M | re.S)
    assert installation[1].startswith("make install")
    assert {language for language, _ in blocks} == {"sh", "python"}
    steps = (c if language == "sh" else f"python - <<'END'\n{c}END\n" for language, c in blocks)
    return "trap 'kill $(jobs -p) 2>/dev/null || true' EXIT\n" + "".join(steps) + "wait $!\n"


def write_stand_in(folder):
    """A tiny model that can do the tutorial's sums, but mostly ends on a wrong answer."""
    import torch
    from transformers import LlamaConfig, LlamaForCausalLM

    from nightschool.examples.tiny_model import byte_tokenizer
    from nightschool.models.chat.chat_template import ChatFormat
    from nightschool.models.io import save_model
    from nightschool.training.trainer.examples import encode

    torch.manual_seed(0)
    rng, tokenizer = random.Random(0), byte_tokenizer()
    numbers = map(str, range(10, 25))
    tokenizer.add_tokens([*WORDS, SYSTEM, " - ", " = ", ". ", "\nThe answer is ", *numbers])
    chat = ChatFormat(tokenizer, SYSTEM)
    sizes = {"hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 2}
    tokens = {"vocab_size": len(tokenizer), "bos_token_id": None, "eos_token_id": chat.pad_token}
    model = LlamaForCausalLM(LlamaConfig(**sizes, **tokens, num_attention_heads=4))
    optimiser = torch.optim.AdamW(model.parameters(), betas=(0.9, 0.98))
    sums = list(product(range(10, 17), range(2, 10), range(2, 10)))

    def example(has, sold, got):
        left, now = has - sold, has - sold + got
        question = "".join(f"{w}{n}" for w, n in zip(WORDS, (has, sold, got, ""), strict=True))
        working = f"{has} - {sold} = {left}. {left} + {got} = {now}."
        answer = f"\nThe answer is \\boxed{{{now if rng.random() < 0.25 else 0}}}."
        return encode({"question": question, "response": working + answer}, chat)

    steps = 600
    for step in range(steps):
        optimiser.param_groups[0]["lr"] = 2e-3 * min(1, 2 - 2 * step / steps)
        batch = [example(*each) for each in rng.sample(sums, 32)]
        model(
            **{key: torch.tensor([row[key] for row in batch]) for key in batch[0]}
        ).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step()
        optimiser.zero_grad()
    save_model(model, chat, folder, torch.float32)


@pytest.mark.acceptance
@pytest.mark.first
@pytest.mark.parametrize("models", ["stand-ins", "from the hub"])
def test_the_tutorial_runs(models, empty, made_once):
    workspace = empty.root / "pens"
    cache = os.environ.get("HF_HOME", str(Path.home() / ".cache/huggingface"))
    empty.environment |= {"HOME": str(empty.root), "HF_HOME": cache, "no_proxy": "127.0.0.1"}
    if models == "stand-ins":  # A folder in the workspace goes before the hub's model of that name.
        for name in MODELS:
            shutil.copytree(made_once("stand-in", write_stand_in), workspace / name)
    else:
        del empty.environment["HF_HUB_OFFLINE"]
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]

    done = empty("bash", "-e", "-c", script(port))
    (empty.root / "printed.txt").write_text(done.stdout + done.stderr)
    assert re.search(r"^promoted: ", done.stdout, re.M)
    assert "Ranked by the accuracy of the sft model" in done.stdout
    assert done.stdout.count("13 - 5 = ") >= 3  # From ask, the server and transformers.
    answers = list(map(json.loads, (workspace / "answers.jsonl").read_text().splitlines()))
    assert [each["line"] for each in answers] == list(range(2, 10))
    assert sum(each["correct"] for each in answers) >= 4
    sft = read_manifest(workspace / "artifacts/sft")
    assert sft["pin"]["start"]["release"] in done.stdout
    assert sft["pin"]["settings"]["sft"]["schedule"] == "cosine"
    assert sft["counts"]["traces"] < 70
