"""From a finished run to a stored decision, and to a release if the candidate earns one."""

from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

from nightschool.core.console import console, say
from nightschool.release.contents import assemble, changes
from nightschool.release.gate.candidate import Candidate
from nightschool.release.gate.prompts import released_prompt
from nightschool.release.registry.ledger import Entry, Ledger, new_id
from nightschool.release.registry.registry import Registry


@dataclass(frozen=True)
class Outcome:
    decision: Literal["promoted", "rejected", "unchanged"]
    why: str
    release: str | None
    """The id of the champion after the decision."""


def decide(candidate: Candidate, registry: Registry) -> Outcome:
    """Judge the candidate, and release it if it wins. Safe to repeat after a crash or a race."""
    ledger = registry.ledger()
    champion = ledger.champion
    if earlier := registry.decision(candidate.case, ledger):
        fate = f"{earlier['decision']} on {earlier['at'][:10]}"
        if any(entry.case == candidate.case and entry.rolled_back for entry in ledger.releases):
            fate += " and then rolled back"
        why = f"This model was {fate}, and neither it nor the gate has changed."
        return Outcome("unchanged", why, champion)

    console.print("gate: this model has not been judged on these problems", style="bold")
    record = {
        **candidate.description(),
        "champion": champion,
        "changes": changes(registry.manifest(champion), candidate) if champion else [],
        **(_refusal(candidate, ledger) or _evaluate(candidate, registry, ledger)),
    }
    if record["decision"] == "rejected":
        registry.record(candidate.case, record)
        return Outcome("rejected", record["why"], champion)

    release = new_id()
    record = registry.record(candidate.case, record | {"release": release})
    say(f"Publishing {release}.")
    registry.upload(release, *assemble(candidate, release, record))
    most_accurate = record["most_accurate"] or release
    registry.promote(Entry(release, candidate.identity, candidate.case, most_accurate), ledger)
    return Outcome("promoted", record["why"], release)


def _refusal(candidate: Candidate, ledger: Ledger) -> dict[str, Any] | None:
    for entry in ledger.releases:
        if entry.model == candidate.identity and entry.id == ledger.champion:
            why = f"The candidate is the champion itself, {entry.id}."
            return {"decision": "rejected", "why": why}
        if entry.model == candidate.identity and entry.rolled_back:
            why = f"The candidate is the model of {entry.id}, which was rolled back."
            return {"decision": "rejected", "why": why}
    return None


def _evaluate(candidate: Candidate, registry: Registry, ledger: Ledger) -> dict[str, Any]:
    from nightschool.release.gate.evaluate import GateEvaluation
    from nightschool.release.gate.rule import GateResult, rule
    from nightschool.rollouts.judge_model import open_graders

    settings, prompt = candidate.settings, candidate.settings.prompt
    graders = open_graders(candidate.workspace, settings.runtime)
    gate = GateEvaluation(candidate.workspace, settings, graders)

    def released(name: str, release: str) -> GateResult:
        with TemporaryDirectory(dir=candidate.workspace.scratch()) as folder:
            manifest = registry.pull(release, Path(folder, "model"))
            checkpoint = replace(
                candidate.checkpoint, location=f"{folder}/model", content=manifest["content"]
            )
            own = released_prompt(manifest, candidate.workspace, prompt)
            return gate.evaluate(name, checkpoint, own)

    with graders:
        results = {"candidate": gate.evaluate("the candidate", candidate.checkpoint, prompt)}
        best, best_id = None, registry.most_accurate(ledger)
        if ledger.champion and best_id:
            other = best = results["champion"] = released("the champion", ledger.champion)
            if best_id != ledger.champion:
                best = results["most_accurate"] = released(f"the release {best_id}", best_id)
                if other.accuracy > best.accuracy:
                    best, best_id = other, ledger.champion
        else:
            other = results["base"] = gate.evaluate("the base model", candidate.base, prompt)

    ruling = rule(results["candidate"], other, best, gate.groups(), settings.release.gate)
    is_best = best is None or results["candidate"].accuracy >= best.accuracy
    return {
        "decision": "promoted" if ruling.promote else "rejected",
        "why": ruling.why,
        "models": {role: result.figures() for role, result in results.items()},
        "comparison": ruling.numbers,
        "most_accurate": None if is_best else best_id,
    }
