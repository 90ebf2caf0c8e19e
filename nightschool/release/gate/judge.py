"""Judging each form of the candidate, its weights and its GGUF file, against what it replaces."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from nightschool.config.general import PromptSettings
from nightschool.core.console import say
from nightschool.core.errors import NightschoolError, TransientError
from nightschool.core.workspace import GGUF
from nightschool.models.checkpoint import Checkpoint
from nightschool.release.gate.candidate import Candidate
from nightschool.release.gate.evaluate import GateEvaluation
from nightschool.release.gate.prompts import released_prompt
from nightschool.release.gate.standing import Standing, far_from_weights, rule_on_every_measure
from nightschool.release.registry.ledger import Ledger
from nightschool.release.registry.registry import Registry
from nightschool.release.trial import can_run_gguf
from nightschool.rollouts.judge_model import open_graders

NOT_JUDGED = "Its GGUF file was not judged or tried, because llama-server is not on the PATH."

Released = tuple[Checkpoint, PromptSettings]
"""A copy of a release, with the system message and tools that it was promoted with."""


def judge(candidate: Candidate, registry: Registry, ledger: Ledger) -> dict[str, Any]:
    """The decision, with the figures behind it.

    New weights must beat the champion's, and their GGUF file must be no worse than what it
    replaces, and not far behind those weights. With the champion's own weights, it is the GGUF file
    that must beat the champion's.
    """
    settings, model = candidate.settings, candidate.checkpoint
    same_weights = ledger.champion_is(candidate.identity)
    with open_graders(candidate.workspace, settings.runtime) as graders, ExitStack() as copies:
        gate = GateEvaluation(candidate.workspace, settings, graders)
        results = {"candidate": gate.evaluate("the candidate", model, settings.prompt)}
        champion, best, best_id = None, None, registry.most_accurate(ledger)
        if ledger.champion and best_id:
            champion = copies.enter_context(_pulled(ledger.champion, candidate, registry))
            other = best = results["champion"] = gate.evaluate("the champion", *champion)
            if best_id != ledger.champion:
                with _pulled(best_id, candidate, registry) as copy:
                    best = results["most_accurate"] = gate.evaluate(f"the release {best_id}", *copy)
                if other.merit > best.merit:
                    best, best_id = other, ledger.champion
        else:
            other = results["base"] = gate.evaluate(
                "the base model", candidate.base, settings.prompt
            )

        ruled = partial(rule_on_every_measure, best=best, gate=settings.release.gate)
        weights, gguf = ruled(results["candidate"], other), None
        why = ["The candidate has the champion's weights." if same_weights else weights.why]
        if candidate.gguf and (same_weights or weights.promote):
            if can_run_gguf() or not gate.samples:
                new = gate.evaluate_gguf("the candidate", model, settings.prompt)
                old = champion and _champions_gguf(gate, *champion)
                results |= {"candidate_gguf": new} | ({"champion_gguf": old} if old else {})
                gguf = ruled(new, old or other, must_improve=same_weights and old is not None)
                if gguf.promote and not same_weights:
                    loss = far_from_weights(new, results["candidate"], settings.release.gate)
                    gguf = replace(gguf, promote=False, why=loss) if loss else gguf
            why.append(gguf.why if gguf else NOT_JUDGED)

    is_best = best is None or results["candidate"].merit >= best.merit
    return {
        "decision": "promoted" if (gguf or weights).promote else "rejected",
        "why": " ".join(why),
        "models": {role: result.figures() for role, result in results.items()},
        "comparison": weights.numbers,
        "gguf_comparison": gguf and gguf.numbers,
        "most_accurate": None if is_best else best_id,
    }


def _champions_gguf(
    gate: GateEvaluation, model: Checkpoint, prompt: PromptSettings
) -> Standing | None:
    """None if there is none, or it does not run: it may have been released without being tried."""
    try:
        return gate.evaluate_gguf("the champion", model, prompt) if model.file(GGUF) else None
    except TransientError:
        raise
    except NightschoolError as error:
        say(f"warning: the champion's weights stand in for its GGUF file. {error}")
        return None


@contextmanager
def _pulled(release: str, candidate: Candidate, registry: Registry) -> Iterator[Released]:
    with TemporaryDirectory(dir=candidate.workspace.scratch()) as folder:
        manifest = registry.pull(release, Path(folder))
        checkpoint = Checkpoint(folder, None, manifest["content"])
        yield checkpoint, released_prompt(manifest, candidate.workspace, candidate.settings.prompt)
