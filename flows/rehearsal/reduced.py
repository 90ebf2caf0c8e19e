"""Each stage reduced to a few rows and steps: the tables that it is given, and what is changed.

The changes also keep a stage from failing only because its rows are few, as when no problem happens
to be on a route, or no rollout happens to be right.
"""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from nightschool.config.base import is_plugin
from nightschool.config.endpoint import ServedModel
from nightschool.config.settings import Settings
from nightschool.config.stages.rl_objective import TurnCredit
from nightschool.config.stages.training import Supervised
from nightschool.core.workspace import Workspace
from nightschool.data.difficulty import ROUTES
from nightschool.data.ingest.preferences import Preference, read_preferences
from nightschool.data.tables import PROBLEMS, TRACES, problem_row, trace_row, write_rows
from nightschool.types.problem import Problem

from .material import Material, Trace
from .rows import few, in_order

SAMPLES = 12
"""About how many samples measure the length of a model's answers."""

STEPS = 3
"""The first step of training warms up, and the second is the first with the optimiser's state."""

CALIBRATION_TRACES = 4

SPOILING_TOKENS = 32
"""Room for what a scorer reads beside a trace: the words that spoil it, and its own question."""

Changes = dict[str, Any]


@dataclass
class Reducer:
    """Each method named for a stage writes that stage's inputs, and gives its section's changes."""

    workspace: Workspace
    settings: Settings
    material: Material
    traces: list[Trace] = field(default_factory=list)
    trained_on: dict[str, list[int]] = field(default_factory=dict)
    """By stage, the tokens in each of the examples that it was given."""
    given_pairs: list[int] = field(default_factory=list)
    """The characters in each of the user's own preference pairs."""

    def difficulty(self) -> Changes:
        problems = math.ceil(SAMPLES / self.settings.difficulty.samples)
        self._write("train", few(self.material.splits["train"], problems))
        return {}

    def synthesize(self) -> Changes:
        synthesize, material = self.settings.synthesize, self.material
        if not synthesize.enabled:
            return {}
        asked = few(material.for_the_teacher, math.ceil(SAMPLES / 2 / synthesize.samples))
        self._write("train", [*asked, *few([*material.written], 2), material.demonstration()])
        changes: Changes = {"routes": [*ROUTES], "hard_samples": synthesize.samples}
        return changes | ({"self_training": {"rounds": 1}} if synthesize.self_training else {})

    def sft(self) -> Changes:
        """Without the checks on dev, which would count into the time of a step."""
        sft = self.settings.sft
        return self._supervised("sft", sft) | ({"dev_every": None} if sft.dev_every else {})

    def sft_with_checks(self) -> Changes:
        dev = self.material.splits["dev"]
        with_loss = [each for each in dev if each.solution or each.is_demonstration]
        self._write("dev", [*few(dev, 1), *few(with_loss, 1)])
        return self.sft() | {"dev_every": STEPS - 1}

    def prefer(self) -> Changes:
        prefer, rows = self.settings.prefer, self._rows_per_step(self.settings.prefer)
        if prefer.pairs:
            given = read_preferences(self.workspace.root, prefer.pairs)
            self.given_pairs = [*map(_characters, given)]
            fitting = (p for p in sorted(given, key=_characters, reverse=True) if self._fits(p))
            pairs = [*[next(fitting, given[0])], *given[: STEPS * rows - 1]]
        else:
            traces = self._examples(STEPS * rows, prefer.max_length)
            pairs = [
                Preference(each.problem.question, each.response, f"No. {each.response}")
                for each in traces
            ] or [Preference(each.question, "Yes.", "No.") for each in self._train(STEPS * rows)]
        file = self.workspace.output("pairs") / "pairs.jsonl"
        file.write_text("".join(json.dumps(_pair_row(pair)) + "\n" for pair in pairs))
        self.trained_on["prefer"] = [self.material.tokens_in(_text(pair)) for pair in pairs]
        once = {"rounds": 1, "chosen": "sample", "samples": max(2, prefer.samples)}
        return {"pairs": str(file)} | once | _for_steps(rows, len(pairs))

    def select(self) -> Changes:
        """On the problems of RL's rehearsal, since RL leaves out any that select did not see."""
        problems = self._write_rl_problems()
        samples = min(self.settings.select.samples, math.ceil(SAMPLES / problems))
        return {"samples": samples, "problems": None} | self._as_long_as_traces("select")

    def scorer(self) -> Changes:
        """On traces and spoilt copies of them, since a few samples may have one verdict."""
        scorer, rows = self.settings.scorer, self._rows_per_step(self.settings.scorer)
        traces = self._examples(STEPS * rows, scorer.max_length - SPOILING_TOKENS)
        texts = [(each.problem.question, each.response) for each in traces]
        texts = texts or [(each.question, "Yes.") for each in self._train(STEPS * rows)]
        lines = [
            {"prompt": question, "completions": [text], "labels": [text == right]}
            for question, right in texts
            for text in (right, f"No. {right}")
        ]
        file = self.workspace.output("labels") / "labels.jsonl"
        file.write_text("".join(json.dumps(line) + "\n" for line in lines))
        sides = 2 if scorer.kind == "pairwise" else 1
        self.trained_on["scorer"] = [sides * self.material.tokens_in("\n".join(t)) for t in texts]
        return {"labels": str(file)} | _for_steps(rows, len(lines) // sides)

    def search(self) -> Changes:
        for split in ("dev", "test"):
            self._write(split, few(self.material.checked(split), 1))
        return {"samples": 2, "precision": None, "tokens": None} | self._as_long_as_traces("search")

    def rl(self) -> Changes:
        rl, problems = self.settings.rl, self._write_rl_problems()
        self._write("dev", few(self.material.splits["dev"], 1))
        return {
            "routes": [*ROUTES],
            "problems_per_step": problems,
            "dev_problems": 1,
            "hints": [],
            **dict.fromkeys(("retry", "replay", "asynchronous", "sft_term", "advantage"), None),
            "turn_credit": TurnCredit().model_dump(),
            "rollouts": max(2, rl.rollouts),
            # The first step only makes the optimiser's state, beside which the second must fit.
            "steps": 2,
            "length_schedule": [math.ceil(rl.max_tokens / 16)] if rl.max_tokens > 1 else [],
            # NSR trains on every rollout, right or wrong, which takes the most memory.
            "method": "nsr",
            "loss": rl.loss if is_plugin(rl.loss_name) else None,
            "kl": rl.kl or float(rl.keeps_reference),
            "filter": None,
            "accuracy_reward": float(rl.trains_on(labelled=True)),
            "majority_reward": float(rl.trains_on(labelled=False)),
            "length_groups": "all",
            **dict.fromkeys(("length_reward", "economy_reward", "cluster_reward"), 0.0),
            "rewards": {name: {"weight": 0.0} for name in rl.rewards},
            # The score on dev stays as it was, so the new weights are kept, saved and merged.
            "learning_rate": min(rl.learning_rate, 1e-7),
        }

    def merge(self) -> Changes:
        self._write("dev", few(self.material.splits["dev"], 1))
        return {"weights": self.settings.merge.weights[:1], **self._as_long_as_traces("merge")}

    def distill(self) -> Changes:
        distill = self.settings.distill
        changes = self._supervised("distill", distill) | self._as_long_as_traces("distill")
        if distill.method == "on_policy":
            problems = self._write("train", self._train(changes["batch_size"]))
            return changes | {"epochs": 1.5 * changes["batch_size"] / problems}
        self._write("train", self._train(2))
        return changes

    def quantize(self) -> Changes:
        quantize = self.settings.quantize
        self._write("dev", few(self.material.splits["dev"], 1))
        self._write_traces(
            self._examples(min(quantize.samples, CALIBRATION_TRACES), quantize.max_length)
        )
        return self._as_long_as_traces("quantize")

    def evaluate(self, model: str) -> Changes:
        """Without the baselines, each of which is rehearsed and measured by itself."""
        self._write("dev", few(self.material.splits["dev"], 1))
        self._write("test", few(self.material.splits["test"], SAMPLES))
        self._write("benchmark", few(self.material.splits["benchmark"], 1))
        scaling = self.settings.evaluate.scaling
        changes = {
            "speed_trials": 0,
            "baselines": [],
            "scaling": {
                "problems": 1,
                "samples": min(scaling.samples, 2),
                "rounds": min(scaling.rounds, 2),
            },
        }
        return changes | ({} if model == "base" else self._as_long_as_traces("evaluate"))

    def baseline(self, model: str | ServedModel) -> Changes:
        """The base model's answers are cached by now, so that only this one is sampled."""
        given = model if isinstance(model, str) else model.model_dump(mode="json")
        return self.evaluate("base") | {"baselines": [given]}

    def report(self) -> Changes:
        return self.difficulty()

    def _write_rl_problems(self) -> int:
        """Gives the number of problems in a step of RL's rehearsal."""
        rl = self.settings.rl
        rewarded = [
            each for each in self.material.checked("train") if rl.trains_on(labelled=each.labelled)
        ]
        problems = min(rl.problems_per_step, max(2, self.settings.runtime.training.processes))
        self._write("train", few(rewarded or self.material.splits["train"], problems))
        return problems

    def _as_long_as_traces(self, section: str) -> Changes:
        """After three steps a model may still ramble. A trained one stops as its traces do."""
        limit = getattr(self.settings, section).max_tokens
        if not (self.settings.sft.enabled and self.traces):
            return {}
        return {"max_tokens": min(limit, max(each.response_tokens for each in self.traces))}

    def _supervised(self, stage: str, section: Supervised) -> Changes:
        rows = self._rows_per_step(section)
        examples = self._examples(STEPS * rows, section.max_length)
        self._write_traces(examples)
        self.trained_on[stage] = [each.tokens for each in examples]
        return _for_steps(rows, len(examples))

    def _rows_per_step(self, section: Supervised) -> int:
        """Two micro-batches on each rank take as much memory as any number of them."""
        runtime = self.settings.runtime
        return min(section.batch_size, 2 * runtime.micro_batch_size * runtime.training.processes)

    def _examples(self, count: int, max_length: int) -> list[Trace]:
        """Traces that fit, with the longest there can be. If none fits, the stage will say so."""
        fitting = [each for each in self.traces if each.tokens <= max_length]
        longest = self.material.longest(self.traces, max_length)
        if not (fitting and longest):
            return (fitting or self.traces)[:count]
        return [longest, *(each for each in fitting if each.problem != longest.problem)][:count]

    def _fits(self, pair: Preference) -> bool:
        longer = max(pair.chosen, pair.rejected, key=len)
        tokens = len(self.material.chat.prompt(pair.question)) + self.material.tokens_in(longer)
        return tokens < self.settings.prefer.max_length

    def _train(self, count: int) -> list[Problem]:
        return few(self.material.splits["train"], count)

    def _write(self, split: str, problems: Sequence[Problem]) -> int:
        rows = [*map(problem_row, in_order(problems))]
        write_rows(self.workspace.split(split), rows, PROBLEMS)
        return len(rows)

    def _write_traces(self, traces: Sequence[Trace]) -> None:
        rows = (trace_row(each.problem, each.response, "solution") for each in traces)
        write_rows(self.workspace.traces, sorted(rows, key=lambda row: row["id"]), TRACES)


def _for_steps(rows: int, examples: int) -> Changes:
    # Half a row less, since the trainer rounds up.
    return {"batch_size": rows, "epochs": (STEPS * rows - 0.5) / max(1, examples)}


def _text(pair: Preference) -> str:
    earlier = (message.content for message in pair.history)
    return "\n".join([*earlier, pair.question, pair.chosen, pair.rejected])


def _characters(pair: Preference) -> int:
    return len(_text(pair))


def _pair_row(pair: Preference) -> dict[str, object]:
    history = [{"role": message.role, "content": message.content} for message in pair.history]
    prompt = [*history, {"role": "user", "content": pair.question}]
    return {"prompt": prompt, "chosen": pair.chosen, "rejected": pair.rejected}
