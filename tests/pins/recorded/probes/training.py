"""Probes of sft, prefer and distill."""

from functools import partial

TRAINING = {"learning_rate": 0.01, "epochs": 1, "batch_size": 4}
LORA = {"rank": 2, "alpha": 4}


def trained(manifest, figures=("loss", "grad_norm")):
    history = [{name: step[name] for name in figures} for step in manifest["history"]]
    return {"counts": manifest["counts"], "history": history}


def _train(workspace, stage, start, **settings):
    manifest = workspace.run(stage, **{stage: {"enabled": True} | TRAINING | settings})
    return trained(manifest) | {"weights": workspace.weight_change(stage, start)}


def sft(workspace):
    train = partial(_train, workspace, "sft", "models/base")
    return {"full": train(epochs=2, max_length=26), "lora": train(lora=LORA)}


def prefer(workspace):
    workspace.write_model("artifacts/sft/model", variant="sft")
    train = partial(_train, workspace, "prefer", "artifacts/sft/model")
    sampled = train(samples=6, max_tokens=6)
    sampled["pairs"] = workspace.read_table("prefer/pairs", "question chosen rejected")
    pairs = [{"prompt": word, "chosen": f"{word}1", "rejected": "no0"} for word in ("up", "down")]
    workspace.write_lines("pairs.jsonl", pairs)
    given = train(pairs="pairs.jsonl", batch_size=2, epochs=2, label_weight=0.5, pre_dpo=True)
    return {"sampled": sampled, "given": given}


def distill(workspace):
    """Pruning. The methods have probes of their own."""
    workspace.write_model("artifacts/merge/model", variant="merge", layers=4)
    manifest = workspace.run("distill", distill=TRAINING | {"prune": 0.5})
    weights = workspace.weight_change("distill", "artifacts/merge/model")
    return trained(manifest) | {"dropped": manifest["dropped"], "weights": weights}


def distill_method(method, workspace):
    workspace.write_model("artifacts/merge/model", variant="merge", layers=2)
    settings = {"student": "models/base", "max_tokens": 6, "temperature": 1.5, "beta": 0.7}
    return _train(workspace, "distill", "models/base", method=method, **settings)


PROBES = {
    "stage sft": sft,
    "stage prefer": prefer,
    "stage distill": distill,
    **{
        f"distill.method {method}": partial(distill_method, method)
        for method in ("logits", "text", "on_policy")
    },
}
