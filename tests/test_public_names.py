import inspect
import subprocess
import sys

import nightschool


def test_the_offered_names_keep_their_shape():
    assert nightschool.__all__ == [
        *("BusyError", "Env", "Grader", "InputError", "LossInputs", "Message", "NightschoolError"),
        *("Problem", "Reward", "RolloutBatch", "ScoredRollout", "Step", "TransientError"),
        *("UnreachableError", "Verdict", "Workspace"),
    ]
    assert set(nightschool.__all__) <= set(dir(nightschool))
    shapes = {
        nightschool.Problem: "question answer solution source tags grader extra history followups "
        "images",
        nightschool.Message: "role content tools images",
        nightschool.Step: "messages reward done truncated",
        nightschool.Env.reset: "self problem",
        nightschool.Env.step: "self reply",
        nightschool.Verdict: "score extracted reason failed",
        nightschool.Grader.__call__: "self problem response lenient",
        nightschool.Reward.__call__: "self problem response",
        nightschool.ScoredRollout: "problem text prompt tokens loss_mask turns turn_rewards reward "
        "right origin age observations",
        nightschool.LossInputs: "logprobs old_logprobs advantages entropies mask tokens rollouts",
        nightschool.RolloutBatch.logprobs: "self rollout",
        nightschool.RolloutBatch.entropies: "self rollout",
        nightschool.RolloutBatch.reference_logprobs: "self rollout",
        nightschool.RolloutBatch.score: "self pairs",
        nightschool.RolloutBatch.prompts: "self rollout",
        nightschool.RolloutBatch.encode: "self reply",
        nightschool.RolloutBatch.answers: "self group",
    }
    for offered, parameters in shapes.items():
        assert list(inspect.signature(offered).parameters) == parameters.split()


def test_the_workspaces_methods_keep_their_signatures():
    def untyped(method):
        parameters = inspect.signature(method).parameters.values()
        bare = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
        return str(inspect.Signature(bare))

    methods = inspect.getmembers(nightschool.Workspace, inspect.isroutine)
    assert untyped(nightschool.Workspace) == "(path=None)"
    assert {name + untyped(method) for name, method in methods if not name.startswith("_")} == {
        "init(path, *, recipe=None, data=None, source=None)",
        "set(settings)",
        "run(*stages, force=False, keep=(), update=False)",
        "rehearse()",
        "status()",
        "metrics()",
        "answers(model, *, split=None, verdict=None, reason=None, tag=None, source=None, "
        "text=None)",
        "failures(model, *, split=None)",
        "compare(*models, split='dev', speed=False)",
        "sweep(grid, *, model=None)",
        "ask(question, *, model=None, system='', search=False, images=())",
        "ask_file(file, *, model=None, system='', source=None, column=None, search=False)",
        "nightly()",
        "releases(*, repair=False)",
        "rollback(release=None, *, load=True)",
        "pull(folder, *, release=None)",
        "gc(*, dry_run=False)",
    }


def test_importing_the_package_imports_no_command_and_the_workspace_no_heavy_library():
    source = """
import sys, nightschool
assert "nightschool.flows" not in sys.modules
nightschool.Workspace
assert not {"dvc", "prefect", "pyarrow", "pydantic", "torch"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-P", "-c", source], check=True)
