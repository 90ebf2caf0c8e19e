"""Which models llama.cpp computes as transformers does, told from their config.json alone."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

Config = Mapping[str, Any]


class Architecture(NamedTuple):
    name: str
    """llama.cpp's name for it."""
    rope_types: tuple[str, ...]
    pairs_adjacent: bool = False
    """Whether its RoPE pairs adjacent features. In transformers it pairs a head's two halves."""
    biases: tuple[str, ...] = ()
    """The config's keys that add biases, for which llama.cpp has no place."""


_SCALED = ("default", "linear", "yarn")
ARCHITECTURES = {
    "llama": Architecture("llama", (*_SCALED, "llama3"), pairs_adjacent=True),
    "mistral": Architecture("llama", (*_SCALED, "llama3"), pairs_adjacent=True),
    "qwen2": Architecture("qwen2", _SCALED),
    "qwen3": Architecture("qwen3", _SCALED, biases=("attention_bias",)),
    "gemma3_text": Architecture("gemma3", ("default", "linear"), biases=("attention_bias",)),
    # transformers reads Phi-3's `su` and `yarn` as LongRoPE.
    "phi3": Architecture("phi3", ("default", "longrope", "su", "yarn")),
    "smollm3": Architecture("smollm3", _SCALED, True, biases=("attention_bias", "mlp_bias")),
}
"""The architectures that can be exported, by their `model_type`."""

_NOPE_PERIOD = 4
"""llama.cpp's SmolLM3 leaves RoPE out of every fourth layer, whatever the file says."""

_GEMMA_27B_LAYERS = 62
"""The depth by which llama.cpp knows Gemma 3 27B, whose attention has a scale of its own."""

_DEFAULTS: dict[str, Config] = {
    "gemma3_text": {
        "num_hidden_layers": 26,
        "hidden_size": 2304,
        "num_attention_heads": 8,
        "head_dim": 256,
        "query_pre_attn_scalar": 256,
        "sliding_window_pattern": 6,
    },
    "phi3": {"hidden_size": 3072, "num_attention_heads": 32},
    "smollm3": {"num_hidden_layers": 36, "no_rope_layer_interval": 4},
}
"""What transformers assumes for keys that a config.json leaves out, as Gemma 3's do."""


def architecture_fault(config: Config) -> str | None:
    """Why llama.cpp would not compute this language model, or None if it would."""
    kind = config.get("model_type")
    if kind not in ARCHITECTURES:
        return f"its architecture is {kind}, and not one of {', '.join(ARCHITECTURES)}"
    config, architecture = _completed(config), ARCHITECTURES[kind]
    if fault := _rope_fault(config, architecture):
        return fault
    if config.get("use_sliding_window"):
        return "it attends through a sliding window"
    is_gemma = kind == "gemma3_text"
    key, known = ("hidden_activation", "gelu_pytorch_tanh") if is_gemma else ("hidden_act", "silu")
    if config.get(key, known) != known:
        return f"its activation is {config[key]}, and not {known}"
    if bias := next(filter(config.get, architecture.biases), None):
        return f"llama.cpp's {architecture.name} has no {bias.replace('_', ' ')}"
    if "quantization_config" in config:
        return "it is quantized already"
    own_fault = {"gemma3_text": _gemma_fault, "phi3": _phi_fault, "smollm3": _smollm_fault}
    return own_fault[kind](config) if kind in own_fault else None


def pruning_fault(config: Config) -> str | None:
    """Why dropping layers, wherever they lie, may leave a model that llama.cpp cannot compute."""
    config = _completed(config)
    if config.get("model_type") == "gemma3_text" and len(set(_full_attention(config))) > 1:
        return "llama.cpp's Gemma 3 needs its layers of full attention at equal intervals"
    if config.get("model_type") == "smollm3" and any(_without_rope(config)):
        return "llama.cpp's SmolLM3 needs every fourth layer, and no other, to be without RoPE"
    return None


def sliding_period(config: Config) -> int | None:
    """The n for which every nth layer of a Gemma 3 has full attention, if there is one."""
    full = _full_attention(_completed(config))
    if not any(full):  # llama.cpp aborts on such a model.
        return None
    period = full.index(True) + 1
    return period if full == _every(period, len(full)) else None


def _completed(config: Config) -> Config:
    return {**_DEFAULTS.get(config.get("model_type", ""), {}), **config}


def _every(period: int, layers: int) -> list[bool]:
    return [number % period == 0 for number in range(1, layers + 1)]


def _numbered(marked: Sequence[bool]) -> str:
    return str([number for number, is_marked in enumerate(marked) if is_marked])


def _full_attention(config: Config) -> list[bool]:
    if types := config.get("layer_types"):
        return [each == "full_attention" for each in types]
    return _every(config["sliding_window_pattern"], config["num_hidden_layers"])


def _without_rope(config: Config) -> list[bool]:
    layers = config["num_hidden_layers"]
    if has_rope := config.get("no_rope_layers"):  # Despite its name, 1 marks a layer with RoPE.
        return [not each for each in has_rope[:layers]]
    return _every(config["no_rope_layer_interval"], layers)


def _rope_type(rope: Config | None) -> str:
    return str((rope or {}).get("rope_type", (rope or {}).get("type", "default")))


def _rope_fault(config: Config, architecture: Architecture) -> str | None:
    rope = config.get("rope_scaling") or config.get("rope_parameters") or {}
    if (local := _rope_type(rope.get("sliding_attention"))) != "default":
        return f"its sliding layers scale their positions by {local}"
    rope = rope.get("full_attention") or rope
    if (kind := _rope_type(rope)) not in architecture.rope_types:
        return f"it scales its positions by {kind}"
    ramp = rope.get("beta_fast") or 32, rope.get("beta_slow") or 1, rope.get("truncate", True)
    if kind == "yarn" and ramp != (32, 1, True):
        return "its YaRN changes beta_fast, beta_slow or truncate, which llama.cpp does not read"
    return None


def _gemma_fault(config: Config) -> str | None:
    if config.get("use_bidirectional_attention"):
        return "its attention is bidirectional"
    if sliding_period(config) is None:
        return (
            f"its layers of full attention are {_numbered(_full_attention(config))}, counting "
            "from 0, and llama.cpp's Gemma 3 needs some, at equal intervals"
        )
    is_27b = config["num_hidden_layers"] == _GEMMA_27B_LAYERS
    fixed = config["hidden_size"] // config["num_attention_heads"] if is_27b else config["head_dim"]
    if (scalar := config["query_pre_attn_scalar"]) != fixed:
        return f"its query_pre_attn_scalar is {scalar}, and llama.cpp would use {fixed}"
    return None


def _phi_fault(config: Config) -> str | None:
    if config.get("head_dim") not in (None, config["hidden_size"] // config["num_attention_heads"]):
        return "llama.cpp's Phi-3 needs heads whose widths add up to the hidden size"
    return None


def _smollm_fault(config: Config) -> str | None:
    without = _without_rope(config)
    if without != _every(_NOPE_PERIOD, len(without)):
        return (
            f"its layers without RoPE are {_numbered(without)}, counting from 0, and llama.cpp's "
            "SmolLM3 needs every fourth layer to be one, and no other"
        )
    return None
