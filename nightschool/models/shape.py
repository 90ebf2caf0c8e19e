"""The sizes of a model that decide its memory, read from its config.json alone."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

MOST_LOGITS = 2**26
"""The most logits that a loss holds at once, which in fp32 are 256 MiB."""


@dataclass(frozen=True)
class ModelShape:
    """A model as a stack of Llama's layers. A size that its config does not give is 0."""

    vocabulary: int
    width: int
    layers: int
    query_width: int
    key_width: int
    inner_width: int
    """The width of the feed-forward layer, or of one expert."""
    experts: int = 1
    active_experts: int = 1
    tied: bool = True
    windowed: bool = False
    """Whether some layers attend within a sliding window, which always takes a mask."""
    recurrent_layers: int = 0
    """The layers that have linear attention, as Qwen3.5's do."""
    recurrent_width: int = 0
    is_exact: bool = False
    """Whether the config is of Llama's kind, so that the count of weights can be trusted."""

    @classmethod
    def of(cls, config: Mapping[str, Any]) -> Self:
        text = {**config, **(config.get("text_config") or {})}

        def first(*keys: str, default: int = 0) -> int:
            return next((text[key] for key in keys if isinstance(text.get(key), int)), default)

        width, heads = first("hidden_size", "n_embd"), first("num_attention_heads", "n_head") or 1
        head, kinds = first("head_dim", default=width // heads), text.get("layer_types") or []
        has_window = text.get("sliding_window") and text.get("use_sliding_window", True)
        return cls(
            vocabulary=first("vocab_size"),
            width=width,
            layers=first("num_hidden_layers", "n_layer"),
            query_width=head * heads,
            key_width=head * first("num_key_value_heads", default=heads),
            inner_width=first("moe_intermediate_size", "intermediate_size", default=8 * width // 3),
            experts=first("num_experts", "num_local_experts", default=1),
            active_experts=first("num_experts_per_tok", default=1),
            tied=bool(text.get("tie_word_embeddings", True)),
            windowed="sliding_attention" in kinds if kinds else bool(has_window),
            recurrent_layers=kinds.count("linear_attention"),
            recurrent_width=first("linear_num_value_heads") * first("linear_value_head_dim"),
            is_exact="rms_norm_eps" in text and not kinds.count("linear_attention"),
        )

    def pruned(self, share: float) -> Self:
        layers, recurrent = (round(n * (1 - share)) for n in (self.layers, self.recurrent_layers))
        return replace(self, layers=layers, recurrent_layers=recurrent)

    @property
    def input_widths(self) -> tuple[int, int, int]:
        """The widths of the linear layers' inputs, which a quantizer's groups must divide."""
        return self.width, self.query_width, self.inner_width

    @property
    def head_weights(self) -> int:
        return self.vocabulary * self.width

    @property
    def embedding_weights(self) -> int:
        return self.head_weights * (1 if self.tied else 2)

    @property
    def attention_weights(self) -> int:
        plain = (self.layers - self.recurrent_layers) * 2 * (self.query_width + self.key_width)
        return self.width * (plain + self.recurrent_layers * 5 * self.recurrent_width)

    @property
    def feed_forward_weights(self) -> int:
        return self.layers * self.experts * 3 * self.width * self.inner_width

    @property
    def weights(self) -> int:
        """The number of weights, without norms, biases or a vision tower."""
        return self.embedding_weights + self.attention_weights + self.feed_forward_weights

    def lora_weights(self, rank: int) -> int:
        attention = 4 * self.width + 2 * (self.query_width + self.key_width)
        return rank * self.layers * (attention + self.experts * 3 * (self.width + self.inner_width))

    def kv_cache_values(self, tokens: int) -> int:
        return tokens * (self.layers - self.recurrent_layers) * 2 * self.key_width
