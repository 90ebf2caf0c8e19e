"""Tokens a second for questions about images, with 8 samples of each: ours against `generate`.

    python benchmarks/images.py

The two take turns in every trial, on charts that neither has seen, so the tower's time counts.
"""

import argparse
import random
from functools import partial
from io import BytesIO
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import torch
from transformers import AutoModelForImageTextToText, AutoProcessor
from workload import timed

from nightschool.config.runtime import RuntimeSettings
from nightschool.core.workspace import Workspace
from nightschool.engines.choose_engine import start_engine
from nightschool.examples.bar_charts import drawn, random_bars
from nightschool.models.chat.chat_template import ChatFormat
from nightschool.models.checkpoint import named_checkpoint
from nightschool.models.vision.families import family_of
from nightschool.types.message import Message
from nightschool.types.sampling import Request, Sampling

QUESTION, SAMPLES, TEMPERATURE, TRIALS = "Describe this chart.", 8, 0.7, 3


class Contenders:
    """Each samples about the named images, and gives the number of tokens that it wrote."""

    def __init__(self, workspace: Workspace, asked: argparse.Namespace) -> None:
        self._store, self._sampling = workspace.images, Sampling(asked.max_tokens, TEMPERATURE)
        checkpoint = named_checkpoint(workspace, asked.model).with_image_size(asked.image_size)
        self._chat, folder = ChatFormat.load(checkpoint, ""), checkpoint.folder()
        runtime = RuntimeSettings(device="cpu", engine="torch", batch_size=asked.problems * SAMPLES)
        self._engine = start_engine(checkpoint, self._chat, runtime)
        options = family_of(checkpoint).processor_options()
        self._processor: Any = AutoProcessor.from_pretrained(folder, **options)
        self._plain: Any = AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.float32)

    def new_chart(self, rng: random.Random) -> str:
        drawn(random_bars(rng)).save(stream := BytesIO(), "PNG")
        return self._store.put(stream.getvalue(), megapixels=1)

    def ours(self, names: list[str]) -> int:
        prompts = [self._chat.prompt([Message("user", QUESTION, images=(n,))]) for n in names]
        requests = [Request(prompt, index) for prompt in prompts for index in range(SAMPLES)]
        return sum(
            len(sample.tokens) for _, sample in self._engine.generate(requests, self._sampling)
        )

    def generate(self, names: list[str]) -> int:
        turn = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": QUESTION}]}
        text = self._processor.apply_chat_template([turn], add_generation_prompt=True)
        images = [[self._store.open(name)] for name in names]
        batch = self._processor(text=[text] * len(names), images=images, return_tensors="pt")
        stops = list(self._chat.stop_tokens)
        output = self._plain.generate(
            **batch,
            do_sample=True,
            temperature=TEMPERATURE,
            top_k=0,
            num_return_sequences=SAMPLES,
            max_new_tokens=self._sampling.max_tokens,
            eos_token_id=stops,
        )
        return sum(
            next((n for n, token in enumerate(row, 1) if token in stops), len(row))
            for row in output[:, batch["input_ids"].size(1) :].tolist()
        )


def compare(contenders: Contenders, problems: int) -> None:
    rng, rates = random.Random(0), dict[str, list[float]](ours=[], generate=[])
    for trial in range(1 + TRIALS):  # The first warms up.
        names = [contenders.new_chart(rng) for _ in range(problems if trial else 1)]
        for name, own in rates.items():
            tokens, seconds = timed(partial(getattr(contenders, name), names))
            own += [tokens / seconds] if trial else []
    for name, own in rates.items():
        print(f"{name}: {median(own):.1f} tokens/s ({min(own):.1f} to {max(own):.1f})")
    print(f"ratio: {median(rates['ours']) / median(rates['generate']):.1f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolVLM-256M-Instruct")
    parser.add_argument("--image-size", type=int, default=256)
    parser.add_argument("--problems", type=int, default=16)
    parser.add_argument("--max-tokens", type=int, default=96)
    options = parser.parse_args()
    with TemporaryDirectory() as scratch:
        compare(Contenders(Workspace(Path(scratch)), options), options.problems)
