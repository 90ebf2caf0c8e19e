"""A model's loss on the assistant turns of demonstrations, which are scored and never sampled."""

from collections.abc import Sequence
from typing import NamedTuple, cast

from nightschool.config.general import PromptSettings
from nightschool.config.runtime import RuntimeSettings
from nightschool.core.hashing import digest
from nightschool.core.stages import STAGES
from nightschool.core.workspace import Workspace
from nightschool.models.chat.chat_template import ChatFormat, Target
from nightschool.models.checkpoint import Checkpoint
from nightschool.rollouts.policy import GgufFile, open_policy
from nightschool.rollouts.renderers import TokenRenderer
from nightschool.types.message import Message
from nightschool.types.problem import Problem
from nightschool.types.reasoning import split_reasoning


class Loss(NamedTuple):
    nats: float
    """The sum of the cross-entropy over the assistant's tokens."""
    tokens: int
    bytes: int
    """The size of the assistant's turns in UTF-8, which is the same for every tokenizer."""
    too_long: bool
    """Whether the conversation overfills the model's context, and was scored in windows."""


def held_out_losses(
    workspace: Workspace,
    model: Checkpoint | GgufFile,
    prompt: PromptSettings,
    runtime: RuntimeSettings,
    demonstrations: Sequence[Problem],
) -> list[Loss]:
    """Each demonstration's loss, with the loss mask that SFT uses.

    The losses are kept beside the model's samples, so it is loaded only if these tokens are new.
    """
    if not demonstrations:
        return []
    conversations = [_scored_messages(problem) for problem in demonstrations]
    with open_policy(workspace, model, prompt, runtime) as policy:
        chat = cast(TokenRenderer, policy.renderer).chat
        examples = [_example(chat, each) for each in conversations]

        def compute() -> list[tuple[float, bool]]:
            # Imported late, because it imports torch.
            from nightschool.models.cross_entropy import cross_entropies

            if isinstance(model, GgufFile):
                return cross_entropies(model.source, examples, runtime, gguf=model.path)
            return cross_entropies(model.with_images(workspace.images), examples, runtime)

        key = "loss", STAGES["evaluate@base"].version, digest(examples)
        losses = policy.engine.recorded(key, compute)
    return [
        Loss(nats, sum(example.loss_mask), _assistant_bytes(messages), too_long)
        for messages, example, (nats, too_long) in zip(conversations, examples, losses, strict=True)
    ]


def _scored_messages(problem: Problem) -> list[Message]:
    """The whole conversation, without the reasoning of the replies before the last question.

    Some chat templates drop that reasoning, and all models must be scored on the same text.
    """
    messages = [*problem.messages, Message("assistant", problem.answer)]
    for turn, message in enumerate(problem.history):
        reasoning, said = split_reasoning(message.content)
        if message.role == "assistant" and reasoning and said.strip():
            messages[turn] = Message("assistant", said.lstrip())
    return messages


def _example(chat: ChatFormat, conversation: Sequence[Message]) -> Target:
    *before, reply = conversation
    prompt, target = chat.masked_prompt(before), chat.target(reply.content, before)
    return Target(prompt.tokens + target.tokens, prompt.loss_mask + target.loss_mask)


def _assistant_bytes(conversation: Sequence[Message]) -> int:
    return sum(len(each.content.encode()) for each in conversation if each.role == "assistant")
