"""`nightschool ask`."""

import os
from typing import Annotated

from typer import Argument, Option

from nightschool.core.console import console
from nightschool.core.errors import InputError
from nightschool.core.stages import MODELS
from nightschool.core.text import printable
from nightschool.core.workspace import Workspace

from ..terminal import stdout_to_stderr


def ask(
    question: Annotated[str, Argument(help="The question, in quotes.")],
    model: Annotated[
        str | None, Option(metavar="STAGE", help="Whose model to ask. By default, the last made.")
    ] = None,
    system: Annotated[
        str, Option(metavar="TEXT", help="A system message, which follows prompt.system.")
    ] = "",
) -> None:
    """Ask a trained model."""
    os.environ.setdefault("TQDM_DISABLE", "1")  # tqdm reads this as it is imported.
    from nightschool.config.settings import read_settings
    from nightschool.models.checkpoint import named_checkpoint, stage_checkpoint

    workspace = Workspace.find()
    settings = read_settings(workspace.params)
    if not question.strip():
        raise InputError('The question is empty. Give one, as in `nightschool ask "What is 2+3?"`.')
    made = [name for name in MODELS[1:] if workspace.model(name).is_dir()]
    if model is None and not made:
        raise InputError(
            "No model has been trained yet. Run `nightschool run`, or add --model base."
        )
    model = model or made[-1]
    if model not in MODELS:
        raise InputError(f"{model} has no model. Choose from {', '.join(MODELS)}.")
    if model == "base":
        checkpoint = named_checkpoint(workspace, settings.model.name)
    else:
        checkpoint = stage_checkpoint(workspace, model)

    console.print(f"Asking the {model} model.", style="dim")
    with stdout_to_stderr():
        from nightschool.config.stages.sampling import Decoding
        from nightschool.rollouts.policy import open_policy
        from nightschool.types.message import Message
        from nightschool.types.problem import Problem

        _silence_libraries()
        greedy = Decoding(max_tokens=settings.evaluate.max_tokens, temperature=0.0)
        problem = Problem(question, "", history=(Message("system", system),) if system else ())
        with open_policy(workspace, checkpoint, settings.prompt, settings.runtime) as policy:
            ((trajectory,),) = policy.sample([problem], greedy, seed=0)
    if trajectory.prompt_too_long:
        raise InputError(
            f"The prompt has {len(trajectory.prompt):,} tokens, which leaves the {model} model no "
            "room in its context to answer. Shorten the question."
        )
    print(printable(trajectory.text))
    if trajectory.finish == "length":
        limits = "evaluate.max_tokens" + (" or prompt.tools.calls" if settings.prompt.tools else "")
        console.print(f"The answer was cut off by {limits}, or by the model's context.")


def _silence_libraries() -> None:
    from transformers.utils import logging

    logging.disable_progress_bar()
    logging.set_verbosity_error()
