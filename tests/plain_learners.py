"""The papers' methods, written plainly on open_clip's own modules: all 77 tokens, and both towers on every step."""

from functools import cached_property

import torch
from open_clip import OPENAI_IMAGENET_TEMPLATES
from torch.nn import functional as F


class PlainCLIP:
    """It starts from a copy of a learner's weights, and reads nothing else of it but its task and settings."""

    def __init__(self, learner, model=None):
        backbone, self.dataset, self.settings = learner.task.backbone, learner.task.dataset, learner.settings
        self.model, self.tokenize, self.scale = model or backbone.model, backbone.tokenizer, backbone.logit_scale
        self.weights = {name: each.detach().clone().requires_grad_() for name, each in learner.named_parameters()}

    @cached_property
    def hand_written(self):
        return self.model.encode_text(self.tokenize(self.dataset.class_prompts), normalize=True)

    def images(self, pixels):
        return self.model.encode_image(pixels, normalize=True)

    def classes(self, features):
        """[images, classes, dim]"""
        return self.hand_written.expand(len(features), -1, -1)

    def categories(self, words, features):
        return None

    def penalty(self, pixels, features, vectors, logits):
        return 0

    def forward(self, pixels):
        features = self.images(pixels)
        vectors = self.classes(features)
        return features, vectors, self.scale * torch.einsum("id,icd->ic", features, vectors).float()

    def loss(self, pixels, labels):
        features, vectors, logits = self.forward(pixels)
        return F.cross_entropy(logits, labels) + self.penalty(pixels, features, vectors[0], logits)

    def pse(self, pixels, labels, pseudo_pixels, pseudo_labels, sas, words=()):
        features, vectors, _ = self.forward(torch.cat([pixels, pseudo_pixels]))
        read = self.categories(words, features) if words else None
        owners, losses = sas.owners.tolist(), {}
        truths = [(label, None) for label in labels.tolist()] + [(owners[c], c) for c in pseudo_labels.tolist()]
        for image, (label, category) in enumerate(truths):
            if own := [each for each, owner in enumerate(owners) if owner == label]:
                choices = torch.cat(
                    [vectors[image, [label]], (sas.pseudo_vectors if read is None else read[image])[own]]
                )
                chances = (self.scale * choices @ features[image]).log_softmax(0)
                losses.setdefault(label, []).append(-chances[0 if category is None else 1 + own.index(category)])
        return sum(sum(own) / len(own) for own in losses.values()) / len(losses)

    def linear(self, name, x):
        return F.linear(x, self.weights[f"{name}.weight"], self.weights.get(f"{name}.bias"))

    def numbered(self, name):
        return [each for key, each in self.weights.items() if key.startswith(f"{name}.")]


class PlainAdapter(PlainCLIP):
    def images(self, pixels):
        raw, ratio = self.model.encode_image(pixels), self.settings.ratio
        return F.normalize(ratio * self.linear("fc.2", self.linear("fc.0", raw).relu()).relu() + (1 - ratio) * raw)


class PlainPrompts(PlainCLIP):
    def classes(self, features):
        return self.categories(self.dataset.class_words, features)

    def categories(self, words, features):
        return self.read(words, self.weights["ctx"]).expand(len(features), -1, -1)

    def read(self, names, context):
        model, n_ctx = self.model, len(context)
        start = self.settings.ctx_init if len(self.settings.ctx_init.split()) >= n_ctx else "X " * n_ctx
        tokens = self.tokenize([f"{start} {name}." for name in names])

        def put(x, prompts):
            return torch.cat([x[:, :1], prompts.to(x).expand(len(x), -1, -1), x[:, 1 + n_ctx :]], 1)

        x, deeper = (
            put(model.token_embedding(tokens), context) + model.positional_embedding,
            self.numbered("deeper_ctx"),
        )
        for number, block in enumerate(model.transformer.resblocks):
            x = block(put(x, deeper[number - 1]) if 0 < number <= len(deeper) else x, attn_mask=model.attn_mask)
        return F.normalize(model.ln_final(x)[torch.arange(len(x)), tokens.argmax(1)] @ model.text_projection)


class PlainKgCoOp(PlainPrompts):
    def penalty(self, pixels, features, vectors, logits):
        return self.settings.w * (1 - F.cosine_similarity(vectors, self.hand_written).mean())


class PlainCoCoOp(PlainPrompts):
    def categories(self, words, features):
        shifts = self.linear("meta_net.linear2", self.linear("meta_net.linear1", features).relu())
        return torch.stack([self.read(words, self.weights["ctx"] + shift) for shift in shifts])


class PlainDeepPrompts(PlainPrompts):
    def images(self, pixels):
        visual = self.model.visual
        prompts = [each.to(visual.proj).expand(len(pixels), -1, -1) for each in self.image_prompts()]
        x = torch.cat([visual.class_embedding.expand(len(pixels), 1, -1), visual.conv1(pixels).flatten(2).mT], 1)
        x = visual.ln_pre(torch.cat([x + visual.positional_embedding, prompts[0]], 1))
        for number, block in enumerate(visual.transformer.resblocks):
            if 0 < number < len(prompts):
                x = torch.cat([x[:, : -prompts[0].shape[1]], prompts[number]], 1)
            x = block(x)
        return F.normalize(visual.ln_post(x[:, 0]) @ visual.proj)


class PlainMaPLe(PlainDeepPrompts):
    def image_prompts(self):
        contexts = self.weights["ctx"], *self.numbered("deeper_ctx")
        return [self.linear(f"to_image.{number}", each) for number, each in enumerate(contexts)]


class PlainPromptSRC(PlainDeepPrompts):
    def image_prompts(self):
        return self.numbered("image_ctx")

    @cached_property
    def teacher(self):
        templates = OPENAI_IMAGENET_TEMPLATES[: self.settings.templates]
        texts = [self.tokenize([template(name) for template in templates]) for name in self.dataset.class_words]
        return F.normalize(torch.stack([self.model.encode_text(tokens).mean(0) for tokens in texts]))

    def penalty(self, pixels, features, vectors, logits):
        frozen = self.model.encode_image(pixels, normalize=True)
        taught = (self.scale * frozen @ self.teacher.T).float().log_softmax(1)
        return (
            self.settings.text_loss_weight * (vectors - self.teacher).abs().mean()
            + self.settings.image_loss_weight * (features - frozen).abs().mean()
            + (taught.exp() * (taught - logits.log_softmax(1))).sum() / logits.numel()
        )


PLAIN = {
    "prompts": PlainPrompts,
    "cocoop": PlainCoCoOp,
    "kgcoop": PlainKgCoOp,
    "maple": PlainMaPLe,
    "promptsrc": PlainPromptSRC,
    "clip-adapter": PlainAdapter,
}
