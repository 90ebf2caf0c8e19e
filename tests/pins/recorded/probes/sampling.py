"""Probes of the two samplers, and of the stages that sample training problems."""

import torch

from nightschool.models.int8.kernel import Int8Product, Int8Weight, has_kernels

from ..inputs import TRAIN, problem
from ..server import completion, serving


def local_sampler(workspace):
    decodings = {
        "greedy": {"temperature": 0.0},
        "sampled": {"temperature": 1.3},
        "nucleus": {"temperature": 1.0, "top_p": 0.7},
    }
    result = {}
    for name, decoding in decodings.items():
        workspace.run("evaluate@base", evaluate={"max_tokens": 6, "speed_trials": 0, **decoding})
        result[name] = workspace.read_table("evaluate/base/answers", "response tokens truncated")
    return result


def endpoint_sampler(workspace):
    replies = {
        "plain": completion("It is 1"),
        "reasoned": completion("1", reasoning_content="Let me see."),
        "unopened": completion("Let me see.</think>1"),
        "cut": completion("It is 1", finish="length"),
        "short": completion("It is 1", tokens=2),
        "uncounted": completion("After long thought, it is 1", tokens=None),
    }
    workspace.write_train([problem(question, "1") for question in replies])
    teacher = {"model": "teacher", "extra": {"top_k": 5}}
    settings = {"teacher": teacher, "samples": 2, "min_tokens": 4, "top_p": 0.9}
    with serving(lambda body: replies[body["messages"][-1]["content"]]) as (runtime, received):
        workspace.run("synthesize", synthesize=settings, runtime=runtime)
    traces = workspace.read_table("synthesize/traces", "question response")
    seeds = sorted(body["seed"] for body in received)
    return {"first_request": received[0], "seeds": seeds, "traces": traces}


def difficulty(workspace):
    workspace.write_train([*TRAIN, problem("free", "any"), problem("open", "")])
    settings = {"samples": 4, "max_tokens": 6, "easy_from": 0.75}
    manifest = workspace.run("difficulty", difficulty=settings)
    rows = workspace.read_table("difficulty/difficulty", "id samples correct pass_rate route")
    return {"counts": manifest["counts"], "rows": rows}


def select(workspace):
    workspace.write_model("artifacts/prefer/model", variant="prefer")
    workspace.write_train([*TRAIN, problem("free", "any"), problem("open", "")])
    settings = {"enabled": True, "samples": 4, "max_tokens": 6, "easy_from": 0.75, "problems": 7}
    manifest = workspace.run("select", select=settings)
    rows = workspace.read_table("select/select", "id samples correct pass_rate route")
    return {"counts": manifest["counts"], "rows": rows}


def _synthesized(workspace, seed, **settings):
    manifest = workspace.run("synthesize", seed=seed, synthesize=settings)
    traces = workspace.read_table("synthesize/traces", "question response origin")
    return {"counts": manifest["counts"], "traces": traces}


def synthesize(workspace):
    solutions = {"quick": "wrong0", "brown": "aaa1", "lazy": "0", "dogs": "aaaaaaaa0"}
    problems = [row | {"solution": solutions.get(row["question"])} for row in TRAIN]
    workspace.write_train(problems, hard=("over", "lazy", "jumps"))
    workspace.write_model("models/teacher", variant="teacher")
    shots = [{"question": "hi", "response": "a0"}]
    settings = {"teacher": "models/teacher", "samples": 6, "hard_samples": 12, "few_shot": shots}
    settings |= {"min_tokens": 2, "max_tokens": 6}
    return {
        order: _synthesized(workspace, seed=1, solutions=order, **settings)
        for order in ("first", "compete", "last")
    }


def self_training(workspace):
    taught = [row | {"solution": f"bcd{row['answer']}"} for row in TRAIN[:4]]
    workspace.write_train(taught + TRAIN[4:] + [problem(c * 3, "1") for c in "klmn"])
    training = {"learning_rate": 0.05, "epochs": 6, "batch_size": 4, "rounds": 2}
    settings = {"samples": 2, "min_tokens": 5, "max_tokens": 8, "temperature": 1.0}
    return _synthesized(workspace, seed=4, self_training=training, **settings)


def int8_kernels(_):
    """The product as the kernels give it on x86, and as plain integers give it elsewhere."""
    layer = torch.nn.Linear(8, 3, bias=False)
    layer.weight.data = (torch.arange(24.0).view(3, 8) * 7 % 11 - 3.1) / 9
    tokens = (torch.arange(16.0).view(2, 8) * 5 % 13 - 5.9) / 7
    weight, scales = Int8Weight.rounded(layer), tokens.abs().amax(1, keepdim=True) / 127
    if has_kernels(torch.device("cpu")):
        return Int8Product(weight)(tokens.numpy()).tolist()
    return ((tokens / scales).round() @ weight.integers.float().T * scales * weight.scale).tolist()


PROBES = {
    "int8 kernels": int8_kernels,
    "local sampler": local_sampler,
    "endpoint sampler": endpoint_sampler,
    "stage difficulty": difficulty,
    "stage select": select,
    "stage synthesize": synthesize,
    "synthesize.self_training": self_training,
}
