"""CLIP as it is: the class names alone."""

from torch import Tensor

from despur.learners.base import Learner, Task, register_learner
from despur.options import Options


@register_learner
class ZeroShot(Learner):
    name, trainer = "zero-shot", "ZeroshotCLIP"
    cannot = dict.fromkeys(("training", "sas"), "it has no weights of its own")
    vectors: Tensor

    def __init__(self, task: Task, settings: Options) -> None:
        super().__init__(task, settings)
        self.register_buffer("vectors", task.backbone.encode_texts(task.dataset.class_prompts), persistent=False)

    def class_vectors(self) -> Tensor:
        return self.vectors
