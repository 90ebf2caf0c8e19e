"""Logit distillation: the student learns the teacher's whole distribution at each token."""

from typing import Any

import torch
from torch.nn.functional import cross_entropy, kl_div
from transformers import PreTrainedModel

from nightschool.config.stages.compression import DistillSettings
from nightschool.models.onednn import onednn_linear
from nightschool.training.distributed.ranks import world_size
from nightschool.training.trainer.completions import CompletionTrainer
from nightschool.training.trainer.micro_batches import MicroBatch
from nightschool.training.trainer.packing import at_labels


def distillation_loss(
    student: torch.Tensor, teacher: torch.Tensor, labels: torch.Tensor, settings: DistillSettings
) -> torch.Tensor:
    """KL(teacher ‖ student) mixed with the labels' cross-entropy, summed over the tokens."""
    # Models of one family may pad the same vocabulary to different sizes.
    shared = min(student.size(-1), teacher.size(-1))
    ours, theirs = (
        (logits[:, :shared].float() / settings.temperature).log_softmax(-1)
        for logits in (student, teacher)
    )
    divergence = kl_div(ours, theirs, reduction="sum", log_target=True) * settings.temperature**2
    surprise = cross_entropy(student.float(), labels, reduction="sum")
    return settings.label_weight * surprise + (1 - settings.label_weight) * divergence


class DistillationTrainer(CompletionTrainer):
    def __init__(self, teacher: PreTrainedModel, settings: DistillSettings, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.teacher = teacher
        self.settings = settings

    def loss(self, model: torch.nn.Module, inputs: MicroBatch) -> Any:
        with torch.no_grad():
            _, target = at_labels(self.teacher, self.teacher.config, inputs)
        labels, logits = at_labels(model, self.model.config, inputs)
        loss = distillation_loss(logits, target, labels, self.settings)
        return loss * world_size() / inputs["num_items_in_batch"]

    def train(self, **kwargs: Any) -> None:
        with onednn_linear(self.teacher):
            super().train(**kwargs)
