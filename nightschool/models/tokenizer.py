"""Loading a model's tokenizer."""

from contextlib import suppress
from typing import TYPE_CHECKING

from nightschool.core.errors import InputError
from nightschool.models.chat.template import PLAIN_TEMPLATE
from nightschool.models.checkpoint import Checkpoint

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase


def load_tokenizer(checkpoint: Checkpoint) -> "PreTrainedTokenizerBase":
    from transformers import AutoTokenizer  # Imported late, because it imports torch.

    try:
        tokenizer: PreTrainedTokenizerBase = AutoTokenizer.from_pretrained(
            checkpoint.location, revision=checkpoint.revision, trust_remote_code=False
        )
    except (OSError, ValueError) as error:
        raise InputError(f"{checkpoint.location} has no usable tokenizer: {error}") from error
    if getattr(tokenizer, "legacy", False):  # transformers would not save it, and it adds spaces.
        tokenizer.init_kwargs["legacy"] = True
    tokenizer.chat_template = checkpoint.chat_template or tokenizer.chat_template or PLAIN_TEMPLATE
    return tokenizer


def light_tokenizer(checkpoint: Checkpoint) -> "PreTrainedTokenizerBase | None":
    """The tokenizer, if it loads without torch. It renders the same text, but ids may differ."""
    if checkpoint.file("tokenizer.json") is None:
        return None
    from transformers import PreTrainedTokenizerFast

    with suppress(OSError, ValueError):
        tokenizer: PreTrainedTokenizerBase = PreTrainedTokenizerFast.from_pretrained(
            checkpoint.location, revision=checkpoint.revision or "main"
        )
        tokenizer.chat_template = checkpoint.chat_template or tokenizer.chat_template
        return tokenizer
    return None
