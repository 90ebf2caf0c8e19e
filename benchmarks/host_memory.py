"""The host's memory in saving, merging and quantizing a random model of SmolLM2-135M's shape.

Each figure is the peak of anonymous memory over the model's size in bf16. Weights that are mapped
from a file do not count, since the kernel drops them when it needs the room. Linux only.
"""

import re
import subprocess
import sys
import threading
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from nightschool.compression import quantize
from nightschool.compression.merge import merge_models
from nightschool.config.stages.merge_grid import MergeCandidate
from nightschool.examples.random_model import write_random_model
from nightschool.models.chat.chat_template import ChatFormat
from nightschool.models.checkpoint import Checkpoint
from nightschool.models.io import load_model, save_model

STEPS = ("save", "merge", "quantize", "quantize on disk")
BF16 = torch.bfloat16


def anonymous_bytes() -> int:
    status = Path("/proc/self/status").read_text()
    return 1024 * int(re.findall(r"RssAnon:\s+(\d+)", status)[0])


def run(step: str, base: Checkpoint, chat: ChatFormat, scratch: Path) -> None:
    if step == "merge":
        policy = Checkpoint(f"{base.location}/policy", None, "policy")
        model = merge_models(policy, [base], base, MergeCandidate("linear", (), 0.3), 0)
    else:
        model = load_model(base, dtype=BF16)
    if step == "quantize on disk":
        vars(quantize)["available_memory"] = lambda: 0
    if step.startswith("quantize"):
        quantize.quantize_model(model, chat, [], "W4A16", "rtn", BF16, scratch=scratch)
    save_model(model, chat, scratch / "saved", BF16)


def measure(step: str, base: Checkpoint) -> float:
    chat, done = ChatFormat.load(base, ""), threading.Event()
    readings = [anonymous_bytes()]

    def watch() -> None:
        while not done.wait(0.002):
            readings.append(anonymous_bytes())

    threading.Thread(target=watch, daemon=True).start()
    with TemporaryDirectory() as scratch:
        run(step, base, chat, Path(scratch))
    done.set()
    return (max(readings) - readings[0]) / base.size()


def main() -> None:
    if sys.argv[1:]:
        step, folder = sys.argv[1:]
        print(f"{step}: {measure(step, Checkpoint(folder, None, 'base')):.1f} times the model")
        return
    with TemporaryDirectory() as folder:
        base = write_random_model("SmolLM2-135M", Path(folder))
        policy = load_model(base).requires_grad_(False)
        for weights in policy.parameters():
            weights.mul_(1.1)
        save_model(policy, ChatFormat.load(base, ""), Path(folder, "policy"), BF16)
        for step in STEPS:
            # A fixed threshold makes glibc return each freed tensor, as it does those of a 7B.
            command = ["env", "MALLOC_MMAP_THRESHOLD_=65536", sys.executable, __file__]
            subprocess.run([*command, step, folder], check=True)


if __name__ == "__main__":
    main()
