"""What each stage of the full run will sample and train on, by the settings and the data."""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from statistics import fmean

from nightschool.config.stages.compression import listed
from nightschool.config.stages.merge_grid import merge_grid
from nightschool.config.stages.sampling import Example
from nightschool.core.records import read_manifest
from nightschool.data.ingest.labelled_responses import read_labelled
from nightschool.data.tables import read_rows
from nightschool.evaluation import speed, timing

from .pace import Sampling
from .rehearsal import AUDITED, Rehearsal

JUDGE_PROMPT_TOKENS = 100
"""About what the built-in prompts of a judge hold beside the question, response and reference."""


class Workload:
    def __init__(self, rehearsal: Rehearsal) -> None:
        self.rehearsal, self.settings, self.material = (
            rehearsal,
            rehearsal.settings,
            rehearsal.material,
        )
        table = read_rows(rehearsal.workspace.artifacts("difficulty") / "difficulty.parquet")
        self.routes = Counter(row["route"] for row in table)

    def sampling(self, stage: str) -> list[Sampling]:
        """The stage's own calls, and then those of its judge."""
        name, _, model = stage.partition("@")
        if not self.settings.enabled(stage) or not hasattr(self, f"_{name}"):
            return []
        calls = getattr(self, f"_{name}")
        own = [each for each in (calls(model) if model else calls()) if each.samples and each.calls]
        return [*own, *self._judging(stage, own)]

    def trained_tokens(self, stage: str) -> float:
        """The tokens that go forward and backward, over all epochs."""
        settings, material = self.settings, self.material
        if not settings.enabled(stage):
            return 0.0
        match stage:
            case "synthesize" if own := settings.synthesize.self_training:
                return own.rounds * own.epochs * self.trace_tokens(own.max_length)
            case "sft":
                return settings.sft.epochs * self.trace_tokens(settings.sft.max_length)
            case "prefer":
                passes = settings.prefer.epochs * (2 if settings.prefer.pre_dpo else 1)
                return passes * self.pair_tokens
            case "scorer":
                return settings.scorer.epochs * self._scorer_tokens
            case "rl":
                rl = settings.rl
                rollouts = (rl.keep_rollouts or rl.rollouts) * rl.problems_per_step * rl.steps
                return rollouts * (material.prompt_tokens + self._mean_answer(rl.max_tokens))
            case "distill":
                distill, epochs = settings.distill, self._students * settings.distill.epochs
                if distill.method != "on_policy":
                    return epochs * self.trace_tokens(distill.max_length)
                length = material.prompt_tokens + self._mean_answer(distill.max_tokens)
                return epochs * material.count("train") * length
        return 0.0

    def read_tokens(self, stage: str) -> float:
        """The tokens that only go forward, outside the engine and the steps that were timed."""
        settings, material, traces = self.settings, self.material, self.rehearsal.reducer.traces
        mean = fmean(each.tokens for each in traces) if traces else material.prompt_tokens

        def shown(split: str) -> float:
            return mean * (material.count(split) - material.count(split, material.checked(split)))

        if not settings.enabled(stage):
            return 0.0
        match stage.partition("@")[0]:
            case "sft":
                with_loss = [p for p in material.splits["dev"] if p.solution or p.is_demonstration]
                share = material.count("dev", with_loss) / max(1.0, material.count("dev"))
                checked = min(settings.sft.dev_problems, material.count("dev"))
                return self._sft_checks * share * checked * mean
            case "prefer":  # The reference model scores each pair.
                return self.pair_tokens * (2 if settings.prefer.pre_dpo else 1)
            case "search":
                answers = sum(each.tokens for each in self._search())
                return answers + self._searched * material.prompt_tokens
            case "rl":  # For the old log-probabilities, the reference model's, and the scorer.
                rl = settings.rl
                passes = (rl.updates_per_step > 1) + rl.keeps_reference + rl.uses_scorer
                return passes * self.trained_tokens(stage)
            case "distill" if settings.distill.method == "on_policy":
                return self.trained_tokens(stage)
            case "merge":
                return self.merges * shown("dev")
            case "quantize":
                # Both read each trace twice. GPTQ adds its Hessians, and AWQ tries 20 scales.
                quantize, reads = settings.quantize, {"rtn": 0, "gptq": 3, "awq": 22}
                each = sum(reads[method] for method in listed(quantize.method))
                calibration = min(quantize.samples, self.traces) * min(mean, quantize.max_length)
                return len(listed(quantize.scheme)) * each * calibration
            case "evaluate":
                local = [each for each in settings.evaluate.baselines if isinstance(each, str)]
                models = 1 + len(local) * (stage == "evaluate@base")
                return models * (shown("dev") + shown("test") + shown("benchmark"))
        return 0.0

    def on_routes(self, routes: Collection[str]) -> float:
        """The share of the problems on these routes. A handful cannot show that it is none."""
        return (sum(self.routes[each] for each in routes) + 1) / (self.routes.total() + 1)

    @cached_property
    def traces(self) -> float:
        material, synthesize = self.material, self.settings.synthesize
        shown = material.count("train") - material.count("train", material.checked("train"))
        solved = material.count("train", [*material.written]) - shown
        unsolved = material.count(
            "train", [p for p in material.for_the_teacher if p not in material.written]
        )
        counts = read_manifest(self.rehearsal.workspace.artifacts("synthesize"))["counts"]
        taught = (counts["from_teacher"] + 1) / (
            counts["from_teacher"] + counts["without_trace"] + 1
        )
        routed = self.on_routes(synthesize.routes) if synthesize.enabled else 1.0
        return float(shown + routed * (solved + taught * unsolved))

    @cached_property
    def pair_tokens(self) -> float:
        reducer = self.rehearsal.reducer
        tokens = reducer.trained_on["prefer"]
        typical = fmean(tokens[1:] or tokens)  # The first is the longest.
        if reducer.given_pairs:
            return typical * len(reducer.given_pairs)
        prefer = self.settings.prefer
        each = prefer.samples if prefer.chosen == "solution" else 1  # Each sample makes a pair.
        return typical * prefer.rounds * each * self._paired

    @cached_property
    def _paired(self) -> float:
        """The problems that prefer samples in each round."""
        prefer, material = self.settings.prefer, self.material
        routed = self.on_routes(prefer.routes)
        if prefer.chosen != "solution":
            return self._labelled * routed
        shown = material.count("train") - material.count("train", material.checked("train"))
        return shown + routed * (material.count("train", [*material.written]) - shown)

    @cached_property
    def merges(self) -> int:
        """The candidates of the merge stage, with the policy itself. 0 if it merges nothing."""
        counts = read_manifest(self.rehearsal.workspace.artifacts("merge"))["counts"]
        return 1 + len([*merge_grid(self.settings.merge)]) if counts.get("candidates") else 0

    def _curate(self) -> Iterator[Sampling]:
        for teacher in [each.teacher for each in self.settings.data.sources if each.teacher][:1]:
            problems = self.material.thinning.labels / teacher.samples
            work = self._asking("labeller", problems, teacher.samples, teacher.max_tokens, "curate")
            yield self._after(teacher.few_shot, work)

    def _difficulty(self) -> Iterator[Sampling]:
        how = self.settings.difficulty
        yield self._asking("base", self._labelled, how.samples, how.max_tokens, "difficulty")

    def _synthesize(self) -> Iterator[Sampling]:
        how, material = self.settings.synthesize, self.material
        problems = material.count("train", material.for_the_teacher) * self.on_routes(how.routes)
        hard = self.routes["hard"] / max(1, sum(self.routes[each] for each in how.routes))
        hard = hard if "hard" in how.routes else 0.0
        samples = hard * how.hard_samples + (1 - hard) * how.samples
        model = "teacher" if how.teacher else "base"
        work = self._asking(model, problems, samples, how.max_tokens, "synthesize")
        yield self._after(how.few_shot, work)
        if how.self_training:
            yield replace(work, calls=how.self_training.rounds / 2)  # Some have a trace by then.

    def _sft(self) -> Iterator[Sampling]:
        how = self.settings.sft
        dev = self._asking("base", min(how.dev_problems, self._dev), 1, how.dev_max_tokens)
        yield replace(dev, calls=self._sft_checks)

    def _prefer(self) -> Iterator[Sampling]:
        how = self.settings.prefer
        if not how.pairs:
            work = self._asking("base", self._paired, how.samples, how.max_tokens)
            yield replace(work, calls=how.rounds, is_graded=how.chosen != "solution")

    def _select(self) -> Iterator[Sampling]:
        how = self.settings.select
        problems = min(self._labelled, how.problems or self._labelled)
        yield self._asking("base", problems, how.samples, how.max_tokens)

    def _scorer(self) -> Iterator[Sampling]:
        how = self.settings.scorer
        if how.labels:
            return
        problems = min(self._labelled, how.problems or self._labelled)
        for count in (problems, min(how.dev_problems, self._dev)):
            yield self._asking("base", count, how.samples, how.max_tokens)
        if (
            how.kind == "process"
        ):  # Half are taken to be wrong, each with two probes of half length.
            yield self._asking("base", problems * how.samples / 2, how.completions, how.max_tokens)

    @cached_property
    def _scorer_tokens(self) -> float:
        """The tokens of one epoch, as if no two samples were alike."""
        how, material = self.settings.scorer, self.material
        if how.labels:
            groups = read_labelled(self.rehearsal.workspace.root, how)
            texts = (each.text for group in groups for each in group.responses)
            return sum(material.prompt_tokens + material.tokens_in(text) for text in texts)
        problems = min(self._labelled, how.problems or self._labelled)
        return problems * how.samples * (material.prompt_tokens + self._mean_answer(how.max_tokens))

    def _search(self) -> Iterator[Sampling]:
        how = self.settings.search
        yield self._asking("quantize", self._searched, how.samples, how.max_tokens)
        if "beam" in how.strategies:  # Each width is a search of its own, and they add up to twice.
            work = self._asking("quantize", self._searched, how.samples, how.max_tokens)
            yield replace(work, calls=2)

    @cached_property
    def _searched(self) -> float:
        most, material = self.settings.search.problems, self.material
        counts = self._dev, material.count("test", material.checked("test"))
        return sum(min(each, most or each) for each in counts)

    def _rl(self) -> Iterator[Sampling]:
        rl = self.settings.rl
        # How many groups a filter drops depends on the trained model. This takes it to be half.
        rounds = min(2, rl.online_filter.rounds) if rl.online_filter else 1
        limits = [*rl.length_schedule, rl.max_tokens]
        for limit in limits:
            step = self._asking("base", rl.problems_per_step, rl.rollouts, limit)
            yield replace(step, calls=rounds * rl.steps / len(limits))
        if rl.dev_every:
            dev = self._asking("base", min(rl.dev_problems, self._dev), 1, rl.max_tokens)
            yield replace(dev, calls=1 + math.ceil(rl.steps / rl.dev_every))

    def _merge(self) -> Iterator[Sampling]:
        dev = self._asking("base", self._dev, 1, self.settings.merge.max_tokens)
        yield replace(dev, calls=self.merges)

    def _distill(self) -> Iterator[Sampling]:
        how = self.settings.distill
        if how.method == "text":  # The teacher is taken to be right on half at its first try.
            yield self._asking("base", self._labelled, 1, how.max_tokens)
            yield self._asking("base", self._labelled / 2, how.retries, how.max_tokens)
        if how.method == "on_policy":
            step = self._asking("distill", how.batch_size, 1, how.max_tokens)
            steps = math.ceil(how.epochs * self.material.count("train") / how.batch_size)
            yield replace(step, calls=steps * self._students, is_graded=False)
        if self._students > 1:
            dev = self._asking("distill", self._dev, 1, how.max_tokens)
            yield replace(dev, calls=self._students)

    @property
    def _students(self) -> int:
        """The most students that distill trains."""
        return self.settings.budget.candidates if self.settings.budget.size else 1

    def _quantize(self) -> Iterator[Sampling]:
        how = self.settings.quantize
        dev = self._asking("quantize", self._dev, 1, how.max_tokens)
        for choices in (len(listed(how.scheme)) * len(listed(how.method)), len(listed(how.gguf))):
            if choices > 1:
                yield replace(dev, calls=1 + choices)

    def _evaluate(self, model: str) -> Iterator[Sampling]:
        how, material = self.settings.evaluate, self.material
        test, benchmark = (material.count(s, material.checked(s)) for s in ("test", "benchmark"))
        shape = model if model in ("distill", "quantize") else "base"
        like = "evaluate@base" if model == "base" else None
        splits = [
            self._asking(shape, n, 1, how.max_tokens, like) for n in (test + benchmark, self._dev)
        ]
        once = splits[0]
        yield from splits
        gguf = read_manifest(self.rehearsal.workspace.artifacts(f"evaluate@{model}")).get("gguf")
        if gguf and gguf["evaluated"]:
            yield from (replace(each, model="distill") for each in splits)  # llama.cpp is untimed.
        scaled = min(test, how.scaling.problems or test)
        if how.scaling.samples > 1:
            yield replace(once, prompts=scaled, samples=scaled * how.scaling.samples)
        yield replace(once, prompts=scaled, samples=scaled, calls=how.scaling.rounds - 1)
        yield from self._timing(model, replace(once, prompts=1, samples=1, is_graded=False))
        for role in self.rehearsal.baselines if model == "base" else ():
            # One that is the base model itself has drawn nothing, and will not in the full run.
            if self.rehearsal.model(role) != self.rehearsal.model("base"):
                lengths = [sample.length for sample in self.rehearsal.drawn[role].own]
                yield from (replace(each, model=role, lengths=lengths) for each in splits)

    def _timing(self, model: str, one: Sampling) -> Iterator[Sampling]:
        """The trials of speed, given `one` answer of the model."""
        how, final = self.settings.evaluate, self.settings.final_model
        if how.speed_trials and model == final != "base":
            trials, batch = max(timing.FEWEST_TRIALS, how.speed_trials), timing.CPU_BATCH
            limit = min(timing.CPU_BATCH_TOKENS, how.max_tokens)
            base = self._asking("base", 1, 1, how.max_tokens, "evaluate@base")
            for each in (one, replace(base, is_graded=False)):
                yield replace(each, calls=trials)
                yield replace(each, prompts=batch, samples=batch, max_tokens=limit, calls=trials)
        elif model in ("base", "distill", "quantize"):
            limit, longest = min(speed.MOST_TOKENS, how.max_tokens), [max(one.cut_lengths)]
            yield replace(one, lengths=longest, max_tokens=limit, calls=how.speed_trials)

    def _judging(self, stage: str, own: Sequence[Sampling]) -> Iterator[Sampling]:
        judges = [s.judge for s in self.settings.data.sources if s.judge.model]
        if not judges:
            return
        drawn, material = self.rehearsal.drawn, self.material
        lengths = [sample.length for each in drawn.values() for sample in each.judges]

        def asking(verdicts: float, answer: float, calls: float = 1) -> Sampling:
            own_part = material.question_tokens + answer
            whole = own_part + (material.tokens_in(judges[0].prompt or "") or JUDGE_PROMPT_TOKENS)
            limit = judges[0].max_tokens
            return Sampling(
                "judge", verdicts, verdicts, lengths, limit, whole, own_part, calls, False
            )

        if stage == "curate":
            audited = min(self.settings.curate.audit, material.count("train")) / AUDITED
            yield asking(len(drawn[stage].judges) * max(1.0, audited), 0)
            return
        # Each criterion of a rubric is a verdict. Equal answers share theirs, so this may be less.
        judged = [each for each in material.checked("train") if each.grader == "judge"]
        criteria = sum(
            len(each.answer.splitlines()) if judges[0].against == "rubric" else 1 for each in judged
        )
        per_sample = criteria / max(1, len(material.checked("train")))
        for work in (each for each in own if each.is_graded):
            yield asking(work.samples * per_sample, fmean(work.cut_lengths), work.calls)

    def _asking(
        self, model: str, problems: float, samples: float, max_tokens: int, like: str | None = None
    ) -> Sampling:
        """`like` is the rehearsed stage whose lengths it has. Without one, the model is trained."""
        lengths = [s.length for s in self.rehearsal.drawn[like].own] if like else self._answers
        prompt, own = self.material.prompt_tokens, self.material.question_tokens
        return Sampling(model, problems, problems * samples, lengths, max_tokens, prompt, own)

    def _after(self, examples: Sequence[Example], work: Sampling) -> Sampling:
        shown = sum(self.material.tokens_in(f"{e.question}\n{e.response}") for e in examples)
        return replace(work, prompt_tokens=work.prompt_tokens + shown)

    @cached_property
    def _answers(self) -> list[int]:
        """The lengths of a trained model's answers: those of its traces, if it learns from any."""
        sft, traces = self.settings.sft, self.rehearsal.reducer.traces
        learnt = [t.response_tokens for t in traces if sft.enabled and t.tokens <= sft.max_length]
        return learnt or [sample.length for sample in self.rehearsal.drawn["evaluate@base"].own]

    def _mean_answer(self, max_tokens: int) -> float:
        return fmean([min(each, max_tokens) for each in self._answers] or [max_tokens])

    def trace_tokens(self, max_length: int) -> float:
        traces = self.rehearsal.reducer.traces
        return self.traces * fmean([t.tokens * (t.tokens <= max_length) for t in traces] or [0])

    @cached_property
    def _sft_checks(self) -> int:
        sft = self.settings.sft
        steps = math.ceil(sft.epochs * self.traces / sft.batch_size)
        return math.ceil(steps / sft.dev_every) if sft.dev_every else 0

    @cached_property
    def _labelled(self) -> float:
        return self.material.count(
            "train", [p for p in self.material.splits["train"] if p.labelled]
        )

    @cached_property
    def _dev(self) -> float:
        return self.material.count("dev", self.material.checked("dev"))
