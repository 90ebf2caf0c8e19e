"""Logit distillation: the student learns the teacher's whole distribution at each token."""

from typing import Any

import torch
from torch.nn.functional import cross_entropy, kl_div
from transformers import PreTrainedModel

from nightschool.config.stages.compression import DistillSettings
from nightschool.models.chunked_logits import lazy_logits, map_logits
from nightschool.models.onednn import onednn_linear
from nightschool.models.packing import labelled_tokens
from nightschool.training.distributed.ranks import world_size
from nightschool.training.trainer.completions import CompletionTrainer
from nightschool.training.trainer.micro_batches import MicroBatch


def distillation_loss(
    student: torch.Tensor, teacher: torch.Tensor, labels: torch.Tensor, settings: DistillSettings
) -> torch.Tensor:
    """KL(teacher ‖ student) mixed with the labels' cross-entropy, for each token."""
    # Models of one family may pad the same vocabulary to different sizes.
    shared = min(student.size(-1), teacher.size(-1))
    ours, theirs = (
        (logits[:, :shared].float() / settings.temperature).log_softmax(-1)
        for logits in (student, teacher)
    )
    divergence = (
        kl_div(ours, theirs, reduction="none", log_target=True).sum(-1) * settings.temperature**2
    )
    surprise = cross_entropy(student.float(), labels, reduction="none")
    return settings.label_weight * surprise + (1 - settings.label_weight) * divergence


class DistillationTrainer(CompletionTrainer):
    def __init__(self, teacher: PreTrainedModel, settings: DistillSettings, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.teacher_model = teacher
        self.settings = settings

    def loss(self, model: torch.nn.Module, inputs: MicroBatch) -> Any:
        teacher, labels = lazy_logits(self.teacher_model, inputs), labelled_tokens(inputs)

        def losses(student: torch.Tensor, part: slice) -> torch.Tensor:
            return distillation_loss(student, teacher(part), labels[part], self.settings)[:, None]

        loss = map_logits(model, inputs, losses).sum()
        return loss * world_size() / inputs["num_items_in_batch"]

    def train(self, **kwargs: Any) -> None:
        with onednn_linear(self.teacher_model):
            super().train(**kwargs)
