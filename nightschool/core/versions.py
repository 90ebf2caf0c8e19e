"""The declared version of each grader, tool, method and sampler. `stages` has those of the stages.

A stage is pinned to these versions in place of our code. When a change alters what a part gives,
add a sentence to its `changes`. That raises its version, and reruns exactly the stages that use it.
The results recorded in tests/pins/recorded fail a change that forgets to.
"""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Part:
    changes: tuple[str, ...] = ()
    """For each version after the first, what it changed, as a sentence that `status` shows."""
    libraries: tuple[str, ...] = ()
    """The distributions whose version can change its result."""
    package: str | None = None
    """Its own module or package, if a table such as the graders' imports it for every stage."""

    @property
    def version(self) -> int:
        return 1 + len(self.changes)


PARTS = {
    "local sampler": Part(libraries=("compressed-tensors", "tokenizers", "torch", "transformers")),
    "int8 kernels": Part(
        changes=("On an x86 CPU a W8A8 model runs with integer kernels, and is scored with them.",),
    ),
    "endpoint sampler": Part(),
    "grader math": Part(
        changes=("A restated question is wrong, and more forms of answer and reasoning are read.",),
        libraries=("latex2sympy2-extended", "math-verify", "sympy"),
        package="nightschool.grading.math",
    ),
    "grader choice": Part(
        changes=("Two options are wrong, and more forms of answer and reasoning are read.",),
        package="nightschool.grading.choice",
    ),
    "grader exact": Part(
        changes=("LaTeX spaces, curly quotes and more marks of reasoning are read.",),
        package="nightschool.grading.exact",
    ),
    "grader label": Part(package="nightschool.grading.label"),
    "grader set": Part(package="nightschool.grading.set"),
    "grader json": Part(libraries=("jsonschema",), package="nightschool.grading.json"),
    "grader ranking": Part(package="nightschool.grading.ranking"),
    "grader box": Part(package="nightschool.grading.box"),
    "grader none": Part(package="nightschool.grading.none"),
    "grader code": Part(
        changes=("The tests run apart from the program, which can no longer forge a pass.",),
        package="nightschool.grading.code",
    ),
    "grader sql": Part(
        changes=("A query that takes nothing from the data earns no partial credit.",),
        libraries=("sqlglot",),
        package="nightschool.grading.sql",
    ),
    "grader judge": Part(
        changes=("Reasoning in the marks of gpt-oss, Gemma 4 and Mistral is not graded.",),
        package="nightschool.grading.judge",
    ),
    "grader plug-in": Part(
        changes=("Reasoning in the marks of gpt-oss, Gemma 4 and Mistral is not graded.",),
        package="nightschool.grading.plugin",
    ),
    "grader environment": Part(package="nightschool.grading.environment"),
    "grader reasoning_gym": Part(
        libraries=("reasoning-gym",), package="nightschool.grading.reasoning_gym"
    ),
    "environments": Part(),
    "environment python": Part(package="nightschool.rollouts.environments.python"),
    "environment sql": Part(package="nightschool.rollouts.environments.sql"),
    "environment user": Part(),
    "environment gymnasium": Part(
        libraries=("gymnasium",), package="nightschool.rollouts.environments.gymnasium"
    ),
    "tool calling": Part(),
    "tool python": Part(package="nightschool.rollouts.tools.python"),
    "tool search": Part(libraries=("bm25s",), package="nightschool.rollouts.tools.search"),
    "synthesize.self_training": Part(libraries=("datasets", "peft", "trl")),
    "synthesize.search": Part(),
    "prefer.chosen step": Part(),
    "verifier": Part(libraries=("tokenizers", "torch", "transformers")),
    "rl.process": Part(),
    "rl.method grpo": Part(),
    "rl.method dr_grpo": Part(),
    "rl.method dapo": Part(),
    "rl.method gspo": Part(),
    "rl.method nsr": Part(),
    "rl.method rloo": Part(),
    "rl.method spo": Part(),
    "rl.method seed_grpo": Part(),
    "rl.method cispo": Part(),
    "rl.method nft": Part(),
    "rl.method tba": Part(),
    "rl.advantage discounted": Part(),
    "rl.advantage gigpo": Part(),
    "rl.advantage stratified": Part(),
    "rl.entropy_bonus": Part(),
    "rl.sft_term": Part(),
    "rl.importance_cap": Part(),
    "rl.retry": Part(),
    "rl.replay": Part(),
    "rl.asynchronous": Part(),
    "rl.select uniform": Part(),
    "rl.select history": Part(),
    "rl.select posterior": Part(),
    "rl.select uncertain": Part(),
    "rl.select bandit": Part(),
    "rl.select easy_to_hard": Part(),
    "merge.method linear": Part(),
    "merge.method slerp": Part(),
    "merge.method task_arithmetic": Part(),
    "merge.method ties": Part(),
    "merge.method dare_ties": Part(),
    "distill.method logits": Part(),
    "distill.method text": Part(),
    "distill.method on_policy": Part(),
    "distill.prune_width": Part(),
    "distill.vocabulary": Part(),
    "distill.rounding": Part(),
    "budget": Part(),
    "quantize.method gptq": Part(),
    "quantize.method awq": Part(),
    "quantize.method rtn": Part(),
    "quantize.gguf": Part(
        changes=("The Modelfile has a SYSTEM line, which newer versions of Ollama need.",),
        libraries=("gguf",),
    ),
    "importance matrix": Part(),
}
"""By the name that pins and `status` give each. A sampler's version also keys the sample cache,
and the verifier's keys the cache of scores."""
