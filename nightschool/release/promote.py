"""From a finished run to a stored decision, and to a release if the candidate earns one."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from nightschool.core.console import console, say
from nightschool.release.contents import assemble, changes, gguf_hash
from nightschool.release.gate.candidate import Candidate
from nightschool.release.integrity import check_outputs
from nightschool.release.kept_weights import kept_stages
from nightschool.release.registry.ledger import Entry, Ledger, new_id
from nightschool.release.registry.registry import Registry
from nightschool.release.trial import can_run_gguf, try_release

_ONLY_THE_GGUF = (
    "The candidate differs from the champion only in its GGUF file, which cannot be judged without "
    "llama-server. Install llama.cpp, and run again."
)


@dataclass(frozen=True)
class Outcome:
    decision: Literal["promoted", "rejected", "unchanged"]
    why: str
    release: str | None
    """The id of the champion after the decision."""


def decide(candidate: Candidate, registry: Registry) -> Outcome:
    """Judge the candidate, and release it if it wins. Safe to repeat after a crash or a race."""
    ledger = registry.checked_ledger()
    if ledger.releases:
        registry.back_up()
    _check_outputs(candidate)
    champion = ledger.champion
    manifest = registry.manifest(champion) if champion else {}
    same_weights = ledger.champion_is(candidate.identity)
    only_gguf = same_weights and candidate.gguf not in (None, gguf_hash(manifest))

    # An older champion's case left out its GGUF file, and so is the case of its weights alone.
    promoted = ledger.promoted(candidate.case)
    if promoted and promoted.id == champion and candidate.gguf != gguf_hash(manifest):
        return Outcome("rejected", _itself(candidate, manifest), champion)

    fate = _fate(candidate.case, registry, ledger)
    if not (fate or only_gguf) and _decided_without_gguf(candidate, registry, ledger):
        fate = _fate(candidate.case_of_weights, registry, ledger)
    if fate:
        why = f"This model was {fate}, and neither it nor the gate has changed."
        return Outcome("unchanged", why, champion)

    console.print("gate: this model has not been judged on these problems", style="bold")
    record = {
        **candidate.description(),
        "champion": champion,
        "serial": ledger.serial,
        "changes": changes(manifest, candidate) if manifest else [],
    }
    if refusal := _refusal(candidate, registry, ledger, only_gguf):
        record |= {"decision": "rejected", "why": refusal}
    elif only_gguf and not can_run_gguf():  # Not stored, so that it is judged once that is mended.
        return Outcome("rejected", _ONLY_THE_GGUF, champion)
    else:
        from nightschool.release.gate.judge import judge

        record |= judge(candidate, registry, ledger)
    if record["decision"] == "rejected":
        registry.record(candidate.case, record)
        return Outcome("rejected", record["why"], champion)
    return Outcome("promoted", record["why"], _publish(candidate, record, registry, ledger))


def _check_outputs(candidate: Candidate) -> None:
    kept = kept_stages(candidate).values()
    check_outputs(candidate.workspace, candidate.stage, kept, with_scorer=candidate.has_scorer)


def _publish(
    candidate: Candidate, record: dict[str, Any], registry: Registry, ledger: Ledger
) -> str:
    def check(manifest: Mapping[str, Any]) -> dict[str, Any]:
        _check_outputs(candidate)  # Again, since judging can take hours.
        runtime, scratch = candidate.settings.runtime, candidate.workspace.scratch()
        return try_release(registry.store, manifest, runtime, scratch)

    release = new_id()
    record = registry.record(candidate.case, record | {"release": release})
    say(f"Publishing {release}.")
    registry.upload(release, *assemble(candidate, release, record), check)
    most_accurate = record["most_accurate"] or release
    registry.promote(Entry(release, candidate.identity, candidate.case, most_accurate), ledger)
    return release


def _fate(case: str, registry: Registry, ledger: Ledger) -> str | None:
    """What was decided on this case and when, in words, or None if nothing was."""
    if entry := ledger.promoted(case):
        fate = f"promoted on {datetime.fromisoformat(entry.id[:8]):%Y-%m-%d}"
        return f"{fate} and then rolled back" if entry.rolled_back else fate
    rejection = registry.decision(case, ledger)
    return f"rejected on {rejection['at'][:10]}" if rejection else None


def _decided_without_gguf(candidate: Candidate, registry: Registry, ledger: Ledger) -> bool:
    """Whether these weights have a decision from before the gate looked at GGUF files."""
    decision = registry.decision(candidate.case_of_weights, ledger)
    return decision is not None and "gguf" not in decision


def _itself(candidate: Candidate, champion: Mapping[str, Any]) -> str:
    less = ", without its GGUF file" if gguf_hash(champion) and not candidate.gguf else ""
    return f"The candidate is the champion itself, {champion['id']}{less}."


def _refusal(
    candidate: Candidate, registry: Registry, ledger: Ledger, only_gguf: bool
) -> str | None:
    """Why the candidate is rejected without being asked anything, or None."""
    for entry in ledger.releases:
        if entry.model != candidate.identity:
            continue
        if entry.id == ledger.champion and not only_gguf:
            return _itself(candidate, registry.manifest(entry.id))
        if entry.rolled_back:
            # If the weights are still the champion's, what was rolled back is the GGUF file.
            gguf = (registry.decision(entry.case, ledger) or {}).get("gguf", candidate.gguf)
            if not only_gguf or gguf == candidate.gguf:
                return f"The candidate is the model of {entry.id}, which was rolled back."
    return None
