"""Choosing the settings from what the data holds and what the machine can do. It is all pure."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from nightschool.config.answer_format import BOXED, PLAIN
from nightschool.config.stages.data import Role

from .machine import Machine, Model, base_model, micro_batch_size, teacher_model
from .params import Choice
from .sizes import HELD_OUT, Budget, Division, Lengths, batch_size, epochs, with_room
from .tasks import Task

_TEMPLATE_TOKENS = 24
"""About what a chat template and a short system message add to an example."""
_TEACHER_REPLY = Lengths(mean=128, long=200, longest=200)
_TEACHER_SAMPLES = 4
_SELECTED_PROBLEMS = 1600
"""Select then draws as many samples as RL does with its default steps."""
_OFF = {"enabled": False}


@dataclass(frozen=True)
class Facts:
    task: Task
    counts: Mapping[Role, int]
    """The problems to divide, under `split`, and those of each split that has files of its own."""
    prompts: Lengths
    replies: Lengths | None
    """Of the replies to train on. None if the data has none, so that a teacher must write them."""
    form: str
    """The answer's form."""
    is_bare: bool
    """Whether the replies are answers with no reasoning."""
    is_checked: bool
    """Whether a grader can tell a right reply from a wrong one."""


@dataclass(frozen=True)
class Plan:
    facts: Facts
    machine: Machine

    def choices(self, data: Mapping[str, Any], remarks: Sequence[str]) -> list[Choice]:
        """`data` is that section without caps, with its sources in the order of `facts.counts`."""
        return [
            self._data(data, remarks),
            *(self._prompt(), self._splits(), self._model(), self._traces(), self._sft()),
            *(self._rewards(), self._compression(), self._evaluation(), self._runtime()),
        ]

    @cached_property
    def model(self) -> Model:
        return base_model(self.machine, writes_prose=not self.facts.is_bare)

    @cached_property
    def replies(self) -> Lengths:
        return self.facts.replies or _TEACHER_REPLY

    @cached_property
    def max_tokens(self) -> int:
        """A bare answer must never be cut off. One long solution need not set the limit."""
        tokens, step = (self.replies.longest, 16) if self.facts.is_bare else (self.replies.long, 64)
        return min(with_room(tokens, step), self.model.context // 2)

    @cached_property
    def max_length(self) -> int:
        """It only leaves rows out, so it has room for a wordy template or another tokenizer."""
        tokens = _TEMPLATE_TOKENS + self.facts.prompts.longest + self.replies.longest
        return min(with_room(tokens, 1024), self.model.context)

    @cached_property
    def budget(self) -> Budget:
        return Budget.of(self.machine)

    @cached_property
    def tokens_each(self) -> int:
        return _TEMPLATE_TOKENS + self.facts.prompts.mean + self.replies.mean

    @cached_property
    def division(self) -> Division:
        # A larger teacher takes about twice as long for a token as training does.
        asked = 0 if self.facts.replies else 2 * _TEACHER_SAMPLES * self.replies.mean
        most_trained = max(100, self.budget.training // (self.tokens_each + asked))
        missing = [split for split in HELD_OUT if split not in self.facts.counts]
        held_out = {split: self.budget.most_held_out(split, self.max_tokens) for split in missing}
        return Division.of(self.facts.counts["split"], most_trained, held_out)

    def _data(self, data: Mapping[str, Any], remarks: Sequence[str]) -> Choice:
        task, capped = self.facts.task, []
        reasons = [f"Grader: {task.grader}, since {task.evidence}.", *remarks]
        for source, (role, count) in zip(data["sources"], self.facts.counts.items(), strict=True):
            is_main = role == "split"
            cap = self.division.cap if is_main else self.budget.most_held_out(role, self.max_tokens)
            if cap and cap < count:
                reasons.append(
                    f"Cap: {cap:,} of the {count:,} problems in {source['path']}, to keep a first "
                    "run short on this machine. Delete the cap to use them all."
                )
            capped.append({**source, **({"cap": cap} if cap and cap < count else {})})
        return Choice(reasons, {"data": {**data, "sources": capped}})

    def _prompt(self) -> Choice:
        facts = self.facts
        if facts.task.system is not None:
            form = "a code block" if facts.is_checked else "the whole reply, scored by its loss"
            return Choice([f"Answer: {form}."], {"prompt": {"system": facts.task.system}})
        if facts.form == BOXED:
            return Choice(["Answer: in a box, after the reasoning."], {"prompt": {"answer": BOXED}})
        if facts.form == PLAIN and facts.is_bare:
            reason = "Answer: alone, with no box, since the data shows no reasoning to learn."
        else:
            reason = f"Answer: in the form `{facts.form}`, since you named it."
        return Choice([reason], {"prompt": {"answer": facts.form}})

    def _splits(self) -> Choice:
        rows, own = self.division.rows, [role for role in HELD_OUT if role in self.facts.counts]
        reason = f"Splits: about {', '.join(f'{rows[split]:,} {split}' for split in rows)}."
        if own:
            reason += f" The files' names give {' and '.join(own)}."
        return Choice([reason], {"curate": {"splits": self.division.shares()}})

    def _model(self) -> Choice:
        if not self.machine.gpu:
            why = "which is small enough to train on"
        elif self.facts.is_bare:
            why = "which suffices for bare answers and trains on"
        else:
            why = "the largest of its family that trains in full on"
        reason = f"Model: {self.model.name}, {why} {self.machine}."
        return Choice([reason], {"model": {"name": self.model.name}})

    def _traces(self) -> Choice:
        if self.facts.replies:
            return Choice(["Teacher: none, since the data has the replies."], {"synthesize": _OFF})
        teacher = teacher_model(self.machine).name
        section: dict[str, Any] = {"teacher": teacher, "max_tokens": self.max_tokens}
        section |= dict.fromkeys(("samples", "hard_samples"), _TEACHER_SAMPLES)
        if examples := self.facts.task.few_shot:
            section["few_shot"] = [example.model_dump() for example in examples]
        reason = (
            f"Teacher: {teacher} writes solutions, since the data has only the answers. Only its "
            "right ones are trained on, so a stronger teacher gives more."
        )
        return Choice([reason], {"synthesize": section})

    def _sft(self) -> Choice:
        rows, rate = self.division.rows["train"], self.model.learning_rate
        passes = epochs(rows, self.tokens_each, self.budget.training)
        reasons = [
            f"SFT: {passes} epoch{'s' * (passes > 1)} in batches of {batch_size(rows)} "
            f"for {rows:,} rows, at a learning rate of {rate:g} for a model of this size."
        ]
        if _TEMPLATE_TOKENS + self.facts.prompts.longest + self.replies.longest > self.max_length:
            reasons.append(f"Rows beyond the model's {self.max_length:,} tokens will be left out.")
        section = {"learning_rate": rate, "epochs": passes, "batch_size": batch_size(rows)}
        return Choice(reasons, {"sft": section | {"max_length": self.max_length}})

    def _rewards(self) -> Choice:
        limit = {"max_tokens": self.max_tokens}
        if not self.facts.is_checked:
            why = "free text earns no reward"
        elif self.facts.is_bare:
            why = "a bare answer has no reasoning to improve"
        elif not self.machine.gpu:
            why = "they would take hours on a CPU"
        else:
            rl = {"routes": ["learnable", "hard"], **limit}
            reason = "Difficulty, RL and merging: on, since the grader can reward reasoning."
            select = {"enabled": True, "problems": _SELECTED_PROBLEMS}
            measured = (
                f"Select: up to {_SELECTED_PROBLEMS:,} problems are measured after SFT, and RL "
                "skips those that the model always solves."
            )
            on = {"difficulty": limit, "select": select, "rl": rl, "merge": limit}
            return Choice([reason, measured], on)
        off = dict.fromkeys(("difficulty", "rl", "merge"), _OFF | limit)
        return Choice([f"Difficulty, RL and merging: off, since {why}."], off)

    def _compression(self) -> Choice:
        quantize, what = {"method": "rtn"}, "8-bit weights, which need no calibration"
        if self.machine.has_int8_kernels:
            quantize["scheme"] = "W8A8"
            what = "8-bit weights and activations, which this CPU runs with integer kernels"
        reason = f"Compression: {what}, and no smaller student."
        return Choice([reason], {"distill": _OFF, "quantize": quantize})

    def _evaluation(self) -> Choice:
        reason = f"Length: replies of up to {self.max_tokens:,} tokens"
        if seen := self.facts.replies:
            reason += f", since 99% of the data's have about {seen.long:,} or fewer."
        else:
            reason += ", which suits a short solution. The data has none to go by."
        return Choice([reason], {"evaluate": {"max_tokens": self.max_tokens}})

    def _runtime(self) -> Choice:
        tokens = _TEMPLATE_TOKENS + self.facts.prompts.long + self.replies.long
        batch = batch_size(self.division.rows["train"])
        micro = micro_batch_size(self.machine, self.model, tokens, batch)
        # On a GPU, the engine halves its batch when memory runs out. On a CPU it cannot.
        sampled = 256 if self.machine.gpu else 64 if tokens <= 512 else 16
        reason = (
            f"Memory: {micro} rows of about {tokens:,} tokens in a training pass, and {sampled} "
            "samples at once. Changing these reruns nothing."
        )
        return Choice([reason], {"runtime": {"batch_size": sampled, "micro_batch_size": micro}})
