"""The bytes that training takes on one device, estimated without importing torch.

The factors count the tensors that transformers' layers keep for the backward pass.
benchmarks/memory.py holds them to the real trainers on fake tensors, and `make gpu-test` to a GPU.
"""

from dataclasses import dataclass

from nightschool.config.stages.training import Training
from nightschool.models.shape import MOST_LOGITS, ModelShape

USABLE = 0.9
"""The share of free memory that passes are sized for. The allocator loses some to fragments."""

_NF4_BYTES = 4.13 / 8


@dataclass(frozen=True)
class TrainingMemory:
    model: ModelShape
    training: Training
    itemsize: int
    """The bytes of a value in the device's arithmetic: 2 for bf16, and 4 for fp32."""
    ranks: int = 1
    sharded: bool = False
    teacher: ModelShape | None = None

    @property
    def weights(self) -> int:
        """The trained model's weights, with its adapter."""
        model, lora = self.model, self.training.lora
        if not lora:
            return 4 * self._trained
        packed = 0
        if lora.frozen_bits == 4:  # A stack of experts is no linear layer, and is not packed.
            packed = model.attention_weights + model.feed_forward_weights * (model.experts == 1)
        frozen = _NF4_BYTES * packed + self.itemsize * (model.weights - packed)
        return int(frozen) + 4 * self._trained

    @property
    def gradients(self) -> int:
        """DDP has a second copy of the gradients in its buckets."""
        return 4 * self._trained * (2 if self.ranks > 1 and not self.sharded else 1)

    @property
    def optimizer(self) -> int:
        """Adam's two moments. Those of trained embeddings stay in 32 bits."""
        if self.training.optimizer == "adamw":
            return 8 * self._trained
        wide = 0 if self.training.lora else self.model.head_weights
        return int(2.04 * (self._trained - wide)) + 8 * wide

    def one_pass(self, sequences: int, tokens: int, *, checkpointing: bool) -> int:
        """What a forward and backward pass adds, over `sequences` that are padded to `tokens`."""
        model, count = self.model, sequences * tokens
        mask = count * tokens * (sequences > 1 or model.windowed)
        attention = (self._layer + self._dropout) * count + self.itemsize * mask
        recurrent = attention + 100 * model.recurrent_width * count
        largest = recurrent if model.recurrent_layers else attention
        if checkpointing:
            residual = self.itemsize if self.training.lora else 4
            kept = model.layers * residual * model.width * count + largest
        else:
            kept = model.layers * attention + model.recurrent_layers * (recurrent - attention)
        in_flight = max(largest // 2, self._loss(count))
        return (
            kept + in_flight + mask + self._weight_copies + self._unrounded + self._teaching(count)
        )

    def total(self, sequences: int, tokens: int, *, checkpointing: bool) -> int:
        """The peak, without the weights of a teacher or a reference model."""
        one_pass = self.one_pass(sequences, tokens, checkpointing=checkpointing)
        return self.weights + self.gradients + self.optimizer + one_pass

    @property
    def _trained(self) -> int:
        if lora := self.training.lora:
            every = self.model.lora_weights(lora.rank)
            return lora.rank * self.model.layers * sum(map(sum, self._targets)) or every
        return self.model.weights // (self.ranks if self.sharded else 1)

    @property
    def _projections(self) -> dict[str, tuple[int, int]]:
        """The widths of the input and the output of each linear layer in one of Llama's layers."""
        model = self.model
        return {
            "q_proj": (model.width, model.query_width),
            "k_proj": (model.width, model.key_width),
            "v_proj": (model.width, model.key_width),
            "o_proj": (model.query_width, model.width),
            "gate_proj": (model.width, model.inner_width),
            "up_proj": (model.width, model.inner_width),
            "down_proj": (model.inner_width, model.width),
        }

    @property
    def _targets(self) -> list[tuple[int, int]]:
        """The projections that `lora.targets` names. With a name that is not Llama's, none."""
        lora, known = self.training.lora, self._projections
        names = {target.rpartition(".")[2] for target in (lora and lora.targets) or ()}
        return [known[name] for name in names] if names <= known.keys() else []

    @property
    def _dropout(self) -> int:
        """The bytes that one layer keeps for a token: each adapter's mask and masked input."""
        if not (self.training.lora and self.training.lora.dropout):
            return 0
        adapted = self._targets or self._projections.values()
        return 2 * self.itemsize * sum(width for width, _ in adapted)

    @property
    def _layer(self) -> int:
        """The bytes that one layer keeps for each token."""
        model = self.model
        inner = model.inner_width * model.active_experts
        routed = 3 * model.width * model.active_experts * (model.experts > 1)
        norms = 20 * model.width + 6 * model.key_width
        return norms + self.itemsize * (
            5 * model.width + 5 * model.query_width + 4 * inner + routed
        )

    def _loss(self, tokens: int) -> int:
        logits = min(MOST_LOGITS, tokens * self.model.vocabulary)
        return 4 * logits * (8 if self.teacher else 4)

    @property
    def _weight_copies(self) -> int:
        """Autocast's bf16 copy of each trained weight, and the head's gradient as it is summed."""
        copies = 2 * self._trained * (self.itemsize == 2)
        if self.training.lora:
            return copies + self.itemsize * self.model.width * self.model.inner_width
        return copies + 8 * self.model.head_weights

    @property
    def _unrounded(self) -> int:
        """The layers' weights as they wait for a step that computes with their rounded values."""
        layers = self.model.attention_weights + self.model.feed_forward_weights
        itemsize = self.itemsize if self.training.lora else 4
        return (
            self.training.rounds_weights * itemsize * layers // (self.ranks if self.sharded else 1)
        )

    def _teaching(self, tokens: int) -> int:
        if not self.teacher:
            return 0
        return tokens * self.itemsize * (8 * self.teacher.width + 3 * self.teacher.inner_width)
