"""Refusing a chat template that cannot render the run's conversations, before any training."""

from collections.abc import Iterator

import pyarrow.parquet as pq

from nightschool.config.settings import Settings
from nightschool.core.errors import InputError
from nightschool.core.stages import SPLITS
from nightschool.core.workspace import Workspace
from nightschool.data.tables import row_problem
from nightschool.models.base_model import base_checkpoint
from nightschool.models.chat.chat_template import ChatFormat
from nightschool.models.chat.function_calls import split_calls
from nightschool.models.checkpoint import named_checkpoint
from nightschool.models.tokenizer import light_tokenizer
from nightschool.types.problem import Problem


def chat_formats(workspace: Workspace, settings: Settings) -> dict[str, ChatFormat]:
    """The format of each model whose template is trained on, by name.

    Making one refuses a template that cannot render a question and its reply, and options
    that the base model's template does not read.
    """
    names, distill = [settings.model.name], settings.distill
    if distill.enabled and distill.student and distill.method == "text":
        names.append(distill.student)
    options, chats = settings.prompt.template_options, {}
    base = base_checkpoint(workspace, settings)
    for name in names:
        checkpoint = base if name == settings.model.name else named_checkpoint(workspace, name)
        if (tokenizer := light_tokenizer(checkpoint)) is None and not options:
            continue
        chat = ChatFormat.load(checkpoint, settings.prompt.system, tokenizer)
        if name == settings.model.name and (unread := chat.unread(options)):
            raise InputError(
                f"The chat template of {name} never reads {unread[0]}, so it would have no effect. "
                "Check its spelling in prompt.template_options, or remove it."
            )
        chats[name] = chat.with_options(options)
    return chats


def check_conversations(workspace: Workspace, settings: Settings) -> None:
    """Render one curated conversation of each shape in each format."""
    shapes = {
        (_grades_calls(problem), *((m.role, bool(m.tools)) for m in problem.messages)): problem
        for problem in _conversations(workspace)
    }
    for name, chat in chat_formats(workspace, settings).items() if shapes else ():
        for problem in shapes.values():
            chat.masked_prompt(problem.messages)
            if _grades_calls(problem) and not chat.reads_back_calls(
                problem.answer, problem.messages
            ):
                raise InputError(
                    f"The answers of {problem.source} are function calls, which {name} writes in a "
                    "syntax that no grader reads. Set that source's grader to none, or choose a "
                    "model that writes JSON in <tool_call> tags, such as Qwen3 or SmolLM2."
                )


def _grades_calls(problem: Problem) -> bool:
    return problem.labelled and bool(split_calls(problem.answer)[1])


def _conversations(workspace: Workspace) -> Iterator[Problem]:
    for path in filter(lambda path: path.is_file(), map(workspace.split, SPLITS)):
        with pq.ParquetFile(path) as table:
            for batch in table.iter_batches(256):
                problems = map(row_problem, batch.to_pylist())
                yield from (each for each in problems if len(each.messages) > 1)
