"""In a conversation, only the assistant's tokens take a loss."""

import pytest
import torch
from torch.nn.functional import cross_entropy

from nightschool.config.stages.compression import DistillSettings
from nightschool.config.stages.training import SftSettings
from nightschool.data.tables import trace_row
from nightschool.models.chat.chat_template import NO_LOSS
from nightschool.models.io import load_model
from nightschool.training.distill.logits import DistillationTrainer
from nightschool.training.sft import fine_tune
from nightschool.training.trainer.completions import CompletionTrainer
from nightschool.training.trainer.examples import encode
from nightschool.types.message import Message, as_turns
from nightschool.types.problem import Problem

# The assistant alone writes digits.
HISTORY = Message("system", "Rule"), *as_turns([("Ab", "12"), ("Cd", "34")])
DEMONSTRATION = Problem(
    "Ef",
    "78",
    grader="none",
    history=HISTORY,
    followups=(Message("assistant", "56"), Message("tool", "Gh")),
)


@pytest.fixture
def example(chat):
    return encode(trace_row(DEMONSTRATION, DEMONSTRATION.answer, "solution"), chat)


def test_the_labels_are_the_assistants_turns_after_the_prompt_of_sampling(example, chat):
    labels = [label for label in example["labels"] if label != NO_LOSS]
    assert chat.tokenizer.decode(labels) == "12<|end|>34<|end|>56<|end|>78<|end|>"
    assert tuple(example["input_ids"][:-3]) == chat.prompt(DEMONSTRATION.messages)


@pytest.mark.parametrize("stage", ["sft", "distill"])
def test_the_trainers_loss_and_gradient_are_those_of_the_assistants_tokens(
    stage, example, tiny, chat, runtime
):
    model, tokens = load_model(tiny), torch.tensor(example["input_ids"])
    texts = chat.tokenizer.batch_decode(tokens[:, None])
    own = [n for n, text in enumerate(texts) if text.isdigit() or texts[n - 1] in "2468"]
    expected = cross_entropy(model(tokens[None]).logits[0, [n - 1 for n in own]], tokens[own])
    [gradient] = torch.autograd.grad(expected, model.model.norm.weight)

    settings, trainer, gradients = SftSettings(epochs=1.0), CompletionTrainer, []
    if stage == "distill":
        settings = DistillSettings(epochs=1.0, label_weight=1.0)

        def trainer(**arguments):
            return DistillationTrainer(load_model(tiny), settings, **arguments)

    model.model.norm.weight.register_hook(lambda each: gradients.append(each.clone()))
    [step] = fine_tune(model, chat, [example], settings, runtime, 0, trainer)
    assert step["loss"] == pytest.approx(expected.item(), rel=1e-3)
    torch.testing.assert_close(gradients[0], gradient, rtol=1e-2, atol=1e-4)
