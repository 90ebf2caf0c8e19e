"""Rebuilding champion.json from the rest of the store, and listing only intact releases in it."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from io import BytesIO
from typing import Any

from nightschool.release.registry.download import DECISION
from nightschool.release.registry.ledger import RELEASE_ID, Entry, Ledger
from nightschool.release.registry.records import DamagedError
from nightschool.release.registry.registry import BACKUP, POINTER, Registry

REPLACED = "champion.damaged.json"

Decision = Mapping[str, Any]


def repair(registry: Registry) -> list[str]:
    """Make champion.json name the latest intact release that was not rolled back.

    Nothing is deleted. Returns what was done, as sentences.
    """
    stored, whole = registry.store.read(POINTER), registry.whole()
    try:
        ledger, notes = registry.ledger(), []
        stored = ledger.stored
    except DamagedError:
        ledger, note = _rebuild(registry, whole)
        notes = [note]

    for name in sorted(registry.unlisted(ledger) & whole):
        if before := _before_unlisting(registry, name):
            ledger = ledger.relisting(name, before)
            notes.append(f"{name} is intact, and is listed again.")
    unusable = _unusable(registry, ledger)
    notes += [f"{name} is {fault}, and is no longer listed." for name, fault in unusable.items()]
    if not notes:
        if ledger.releases:
            registry.back_up()
        return ["Nothing needs repair."]
    if stored and stored != ledger.stored:
        registry.store.write(REPLACED, BytesIO(stored))
        notes.append(f"The damaged file is kept as {REPLACED}.")
    for name in unusable:
        registry.store.write(f"unlisted/{name}.json", BytesIO(ledger.encode()))
    registry.move(stored, ledger := ledger.without(unusable))
    if ledger.champion:
        return [*notes, f"The champion is {ledger.champion}."]
    return [*notes, "There is no champion, so the next candidate is compared with the base model."]


def _before_unlisting(registry: Registry, release: str) -> Ledger | None:
    """The last ledger that listed a release, or None if the release is still damaged."""
    with suppress(DamagedError):
        registry.pull(release, None)
        key = f"unlisted/{release}.json"
        before = Ledger.parse(registry.store.read(key) or b"", registry.where(key))
        return before if before and release in before else None
    return None


def _rebuild(registry: Registry, whole: Collection[str]) -> tuple[Ledger, str]:
    decisions = _decisions(registry, whole)
    if backup := registry.backup():
        ledger, made = backup
        # A crash, or a machine with an older Nightschool, may have left the backup behind.
        for decision in decisions:
            # A lower serial shows that the champion was moved while the gate was judging.
            if decision["at"] > made and decision.get("serial", ledger.serial) >= ledger.serial:
                ledger = _replaying(ledger, decision)
        return ledger, f"{POINTER} was rebuilt from {BACKUP} and the decisions made since."

    ledger = Ledger()
    for decision in decisions:
        ledger = _replaying(ledger, decision)
    return ledger, (
        f"{POINTER} was rebuilt from the releases and decisions. They do not show a rollback that "
        "came after the last decision: if there was one, repeat it."
    )


def _decisions(registry: Registry, whole: Collection[str]) -> list[Decision]:
    """The decisions, oldest first, but for promotions that probably never moved the pointer."""
    decisions = [record | {"case": case} for case, record in registry.decisions()]
    # A release has its own copy, which outlives a decision that was lost or made again.
    for release in set(whole) - {each.get("release") for each in decisions}:
        if record := registry.read_decision(f"{release}/{DECISION}"):
            decisions.append({"case": ""} | record)
    decisions.sort(key=lambda each: (each["at"], each.get("release", "")))

    were_champions = {each["champion"] for each in decisions}
    last_attempts = {_attempt(each): each for each in decisions if each.get("release") in whole}
    took_effect = were_champions | {each["release"] for each in last_attempts.values()}
    return [each for each in decisions if "release" not in each or each["release"] in took_effect]


def _attempt(decision: Decision) -> tuple[str | None, ...]:
    """What is the same in a promotion that crashed and in the one that repeated it."""
    return decision["champion"], decision["model"], decision.get("gguf")


def _replaying(ledger: Ledger, decision: Decision) -> Ledger:
    release, best = decision.get("release", ""), decision.get("most_accurate")
    if release in ledger:
        return ledger
    if decision["champion"] in ledger:  # If that is an earlier release, there was a rollback.
        ledger = ledger.back_to(decision["champion"])
    if not RELEASE_ID.fullmatch(release):
        return ledger
    most_accurate = best if best and best in ledger else release
    return ledger.with_champion(Entry(release, decision["model"], decision["case"], most_accurate))


def _unusable(registry: Registry, ledger: Ledger) -> dict[str, str]:
    """The releases that are damaged, and those that are gone and would be the champion.

    One that was rolled back stays in the ledger, so that its model is never promoted again.
    """
    faults, present, has_champion = {}, registry.present(ledger), False
    for entry in reversed(ledger.releases):
        if entry.rolled_back:
            continue
        if entry not in present:
            if not has_champion:
                faults[entry.id] = "gone"
            continue
        try:
            registry.pull(entry.id, None)
            has_champion = True
        except DamagedError:
            faults[entry.id] = "damaged"
    return faults
