"""The baseline: CoOp written plainly on open_clip, with all 77 tokens and the image tower on every step."""

import time

import open_clip
import torch
from torch.nn import functional

from despur.backbone.weights import resolve_name

N_CTX, BATCH_SIZE = 16, 32


def seconds(work, repeats=1, clock=time.perf_counter):
    """The shortest of some runs."""
    times = []
    for _ in range(repeats):
        started = clock()
        work()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        times.append(clock() - started)
    return min(times)


def repeats_on(device, repeats):
    """A GPU's runs are short, and its first ones load the kernels."""
    return repeats if device.type == "cpu" else 10 * repeats


class PlainCoOp:
    """Its timings leave out decoding, which CoOp gives to worker processes, and loading the model."""

    def __init__(self, backbone_name, device):
        name, tag = resolve_name(backbone_name)
        self.model = open_clip.create_model(name, tag, device=device).eval().requires_grad_(False)
        self.tokenizer, self.device = open_clip.get_tokenizer(name), device
        width = self.model.token_embedding.embedding_dim
        self.context = torch.nn.Parameter(0.02 * torch.randn(N_CTX, width, device=device))
        self.optimiser = torch.optim.SGD([self.context], lr=0.002, momentum=0.9, weight_decay=5e-4)
        self.model.token_embedding.register_forward_hook(self._insert_context)

    def _insert_context(self, module, inputs, words):
        return torch.cat([words[:, :1], self.context.expand(len(words), -1, -1), words[:, 1 + N_CTX :]], 1)

    def step_seconds(self, class_words, dtype, repeats=1):
        """The image tower's part of a training step, and the rest: the text tower both ways, and the update."""
        tokens = self.tokenizer([f"{'X ' * N_CTX}{words}." for words in class_words]).to(self.device)
        pixels = torch.randn(BATCH_SIZE, 3, *self.model.visual.image_size, device=self.device)
        labels = torch.arange(BATCH_SIZE, device=self.device) % len(class_words)
        features = []

        def images():
            features.append(self.model.encode_image(pixels, normalize=True))

        def texts():
            logits = self.model.logit_scale.exp() * features[-1] @ self.model.encode_text(tokens, normalize=True).T
            self.optimiser.zero_grad()
            functional.cross_entropy(logits, labels).backward()
            self.optimiser.step()

        repeats = repeats_on(self.device, repeats)
        with torch.autocast(self.device.type, dtype, enabled=dtype != torch.float32):
            return seconds(images, repeats), seconds(texts, repeats)
