"""Which engine samples the policy while it trains."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal

from peft import PeftModel

from nightschool.config.runtime import RuntimeSettings
from nightschool.engines.choose_local_engine import choose_engine
from nightschool.engines.torch.engine import TorchEngine
from nightschool.models.chat_template import ChatFormat
from nightschool.models.device import choose_device
from nightschool.types.sampling import Engine

SYNCED_DEVICES = ("cuda",)
"""The devices on which vLLM can take new weights. On a CPU it repacks them at load time."""


def choose_rollout_engine(runtime: RuntimeSettings) -> Literal["torch", "vllm"]:
    engine = choose_engine(runtime)
    return engine if choose_device(runtime).type in SYNCED_DEVICES else "torch"


@contextmanager
def rollout_engine(
    policy: Any, accelerator: Any, chat: ChatFormat, runtime: RuntimeSettings, window: int
) -> Iterator[Engine]:
    """An engine that samples from the weights that `policy` has at each call.

    `window` is the most tokens in a prompt and its rollout.
    """
    if choose_rollout_engine(runtime) == "vllm":
        from nightschool.training.rl.vllm import vllm_rollouts

        with vllm_rollouts(policy, accelerator, chat, runtime, window) as engine:
            yield engine
    else:
        model: Any = policy.get_base_model() if isinstance(policy, PeftModel) else policy
        yield TorchEngine(model, chat, runtime.batch_size)
