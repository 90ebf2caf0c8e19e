"""Writes a small store with a history. As a script, it does so with the code of Nightschool 0.1.

Release 3 was rolled back, 4 is the champion, and 2 is the most accurate.
"""

import hashlib
import json
import sys
from pathlib import Path

SCORES = {"accuracy": 0.5, "ci95": [0.4, 0.6], "mean_tokens": 7.0, "bytes": 1000}


def name(number):
    return f"2025010{number}-020000-00000{number}"


def weights(number):
    return bytes([number]) * 1000


def model(number):
    return hashlib.sha256(json.dumps([f"weights {number}", "Think."]).encode()).hexdigest()


def decide(registry, number, decision, **more):
    champion = registry.ledger().champion
    record = {"at": f"2025-01-0{number}T02:00:00+00:00", "decision": decision, "why": "Because."}
    record |= {"model": model(number), "champion": champion, **more}
    return registry.record(f"case{number}", record)


def upload(registry, number, best=None, *check):
    best = best and name(best)
    decision = decide(registry, number, "promoted", release=name(number), most_accurate=best)
    files = {
        "model.bin": weights(number),
        "run/decision.json": json.dumps({"format": 1, **decision}).encode(),
    }
    about = {"created": decision["at"], "why": "Because.", "gate": SCORES, "test": SCORES}
    about |= {"content": f"weights {number}", "system": "Think."}
    registry.upload(name(number), files, about, *check)
    return name(number), model(number), f"case{number}", best or name(number)


def write(registry, entry):
    def publish(number, best=None):
        seen = registry.ledger()
        registry.promote(entry(*upload(registry, number, best)), seen)

    for number in (1, 2, 3):
        publish(number)
    registry.rollback(None)
    publish(4, best=2)
    decide(registry, 5, "rejected")


if __name__ == "__main__":
    from nightschool.releases.folder_store import FolderStore
    from nightschool.releases.ledger import Entry
    from nightschool.releases.registry import Registry

    write(Registry(FolderStore(Path(sys.argv[1]))), Entry)
