"""Self-training: fine-tuning on the traces found so far, to sample traces for unsolved problems."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from nightschool.config.general import PromptSettings
from nightschool.config.runtime import RuntimeSettings
from nightschool.config.stages.sampling import SelfTraining
from nightschool.config.stages.training import SftSettings
from nightschool.core.workspace import Workspace
from nightschool.models.checkpoint import folder_checkpoint, stage_checkpoint
from nightschool.models.io import save_model, stored_dtype
from nightschool.rollouts.policy import Policy, open_policy
from nightschool.rollouts.tools.chat_template import load_chat
from nightschool.training.sft import fine_tune
from nightschool.training.trainer.examples import fitting_examples
from nightschool.training.trainer.lora import load_for_training
from nightschool.types.sampling import Request


@contextmanager
def self_taught(
    workspace: Workspace,
    traces: Sequence[Mapping[str, Any]],
    settings: SelfTraining,
    prompt: PromptSettings,
    seed: int,
    runtime: RuntimeSettings,
) -> Iterator[Policy[Request]]:
    """Fine-tune the base model on rows of the table of traces, and open it.

    As in ReST-EM, each round starts from the base model again, so that rounds do not overfit.
    """
    base = stage_checkpoint(workspace, "base")
    chat = load_chat(workspace.root, base, prompt)
    section = "synthesize.self_training"
    examples = fitting_examples(traces, chat, settings.max_length, section, workspace.scratch())
    sft = SftSettings(**settings.model_dump(exclude={"rounds"}))
    model = load_for_training(base, sft, runtime)
    fine_tune(model, chat, examples, sft, runtime, seed)
    with TemporaryDirectory(dir=workspace.scratch()) as scratch:
        save_model(model, chat, Path(scratch), stored_dtype(base))
        del model
        trained = folder_checkpoint(workspace, Path(scratch))
        with open_policy(workspace, trained, prompt, runtime) as policy:
            yield policy
