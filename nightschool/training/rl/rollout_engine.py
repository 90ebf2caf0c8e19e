"""Which engine samples the policy while it trains."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Literal

from peft import PeftModel
from transformers import PreTrainedModel

from nightschool.config.runtime import RuntimeSettings
from nightschool.engines.choose_local_engine import choose_engine
from nightschool.engines.torch.engine import TorchEngine
from nightschool.engines.torch.longrope import longrope_frequencies
from nightschool.models.chat.chat_template import ChatFormat
from nightschool.models.context import longrope_threshold
from nightschool.models.device import choose_device, compute_dtype
from nightschool.training.distributed.fsdp import GatheringEngine
from nightschool.training.distributed.shared_engine import SharedEngine
from nightschool.types.sampling import Engine

SYNCED_DEVICES = ("cuda",)
"""The devices on which vLLM can take new weights. On a CPU it repacks them at load time."""


def choose_rollout_engine(runtime: RuntimeSettings) -> Literal["torch", "vllm"]:
    engine = choose_engine(runtime)
    return engine if choose_device(runtime).type in SYNCED_DEVICES else "torch"


@contextmanager
def rollout_engine(
    model: PreTrainedModel, policy: Any, chat: ChatFormat, runtime: RuntimeSettings, window: int
) -> Iterator[SharedEngine]:
    """An engine that samples from `policy`. Call its `sleep` before each change of the weights.

    `policy` is `model`, or its LoRA wrapper, or its sharded copy. `window` is the most tokens in a
    prompt and its rollout.
    """
    sharded = policy is not model and not isinstance(policy, PeftModel)
    engine: Engine
    with ExitStack() as stack:
        # vLLM is sent only the language model, and could not embed an image's tokens.
        if choose_rollout_engine(runtime) == "vllm" and not chat.images:
            from nightschool.training.rl.vllm import vllm_rollouts

            whole = model if sharded else policy
            engine = synced = stack.enter_context(vllm_rollouts(whole, chat, runtime, window))
            sleep, threshold = synced.sleep, longrope_threshold(model.config)
            if threshold and synced.sampler.backend.window > threshold:
                # vLLM then uses the long frequencies throughout, and so the trainer must too.
                for each in (model, policy) if sharded else (model,):
                    stack.enter_context(longrope_frequencies(each, threshold, long=True))
        else:
            dtype = compute_dtype(choose_device(runtime))
            engine, sleep = TorchEngine(model, chat, runtime.batch_size, dtype), None
        yield SharedEngine(GatheringEngine(engine, policy, model) if sharded else engine, sleep)
