"""A learner together with the way that images reach it: through a frozen CLIP, or as a timm network's pixels."""

from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

from despur.backbone.clip import Backbone, load_backbone
from despur.backbone.encoder import CENTRE, Encoder
from despur.backbone.views import Augmented, View
from despur.compat.coop.checkpoints import MODEL_FOLDER, PROMPT_FOLDER
from despur.compat.coop.data import class_attributes
from despur.compat.coop.settings import Settings
from despur.data.dataset import Dataset
from despur.learners.base import Learner
from despur.learners.build import build_learner
from despur.learners.network import Network, is_network, load_network
from despur.learners.prompts import PromptLearner
from despur.training.inputs import CachedViews, FreshViews, Inputs
from despur.training.parallel import gather_rows, my_share


class ZeroShot(Learner):
    def __init__(self, backbone: Backbone, dataset: Dataset) -> None:
        super().__init__()
        self.logit_scale = backbone.logit_scale
        self.vectors = backbone.encode_texts(dataset.class_prompts).to(backbone.device)

    def class_vectors(self) -> Tensor:
        return self.vectors


class Model:
    def __init__(self, settings: Settings, dataset: Dataset, log: Callable[[str], None]) -> None:
        self.settings, self._log = settings, log
        self._encoder: Encoder | None = None
        self.descriptions = None
        if settings.trainer not in ("CoOp", "ZeroshotCLIP"):
            self.descriptions = class_attributes(dataset, settings.dataset, "core", settings.shield.core_attr_path)
        device = None if settings.use_cuda else "cpu"
        # To CoOp these two mean "the fast one", and on a CPU that is never fp16.
        precision = "auto" if settings.precision in ("fp16", "amp") else settings.precision
        torch.manual_seed(settings.seed)
        self.learner: Learner
        if settings.group_source and is_network(settings.backbone):
            network = load_network(settings.backbone, len(dataset.class_names), settings.size[0], device, precision)
            self.learner, self.device, self.dtype = network, network.weight.device, network.dtype
            return
        backbone = load_backbone(settings.backbone, device, precision)
        self._encoder, self.device, self.dtype = Encoder(backbone), backbone.device, backbone.dtype
        self._note_preprocessing(backbone)
        torch.manual_seed(settings.seed)
        if settings.trainer == "ZeroshotCLIP":
            self.learner = ZeroShot(backbone, dataset)
        else:
            self.learner = build_learner(backbone, dataset, settings.learner, descriptions=self.descriptions)

    @property
    def encoder(self) -> Encoder:
        """The CLIP that scores attributes. Beside a timm network it is the default one."""
        if self._encoder is None:
            self._encoder = Encoder(load_backbone(device=self.device))
        return self._encoder

    @property
    def folder_name(self) -> str:
        return PROMPT_FOLDER if type(self.learner) is PromptLearner else MODEL_FOLDER

    def training_inputs(self, paths: Sequence[str], epochs: int) -> Inputs:
        crops, flips = (name in self.settings.transforms for name in ("random_resized_crop", "random_flip"))
        if not crops and not flips:
            return self.inputs(paths)
        low, high = self.settings.crop_scale if crops else (1.0, 1.0)
        count = min(self.settings.cached_views, epochs)
        return self._inputs(paths, [Augmented(n, (low, high), flips) for n in range(count or 1)], cached=count > 0)

    def inputs(self, paths: Sequence[str], view: View = CENTRE) -> Inputs:
        return self._inputs(paths, [view], cached=True)

    def input_batches(self, paths: Sequence[str], view: View = CENTRE) -> Iterator[tuple[Tensor, Tensor]]:
        """For evaluation, in order: the indices of some paths, and this process's share of their inputs."""
        inputs = self.inputs(paths, view)
        for indices in torch.arange(len(paths)).split(self.settings.test_batch_size):
            yield indices, inputs.finish(inputs.load(my_share(indices), 0, 0).to(self.device))

    @torch.no_grad()
    def from_pixels(self, pixels: Tensor) -> Tensor:
        if isinstance(self.learner, Network):
            return pixels
        return self.encoder.backbone.image_encoder(self.learner.tuned_blocks)(pixels)

    def classifier(self) -> Callable[[Tensor, int], Tensor]:
        """From a share of a batch's inputs, and its size, to its logits. The text tower runs here, once."""
        learner = self.learner.eval()
        with torch.no_grad():
            vectors = learner.class_vectors()

        @torch.no_grad()
        def classify(inputs: Tensor, total: int) -> Tensor:
            return learner.logits(gather_rows(learner.image_features(inputs), total), vectors)

        return classify

    def logits(self, paths: Sequence[str], view: View = CENTRE) -> Iterator[tuple[Tensor, Tensor]]:
        """Batches of indices and logits."""
        classify = self.classifier()
        return ((indices, classify(inputs, len(indices))) for indices, inputs in self.input_batches(paths, view))

    def predict(self, paths: Sequence[str], view: View = CENTRE) -> Tensor:
        return torch.cat([logits.argmax(1) for _, logits in self.logits(paths, view)]).cpu()

    def _inputs(self, paths: Sequence[str], views: Sequence[View], cached: bool) -> Inputs:
        if isinstance(self.learner, Network):
            return FreshViews(self.learner.pixels, paths, views[0])
        blocks = self.learner.tuned_blocks
        if cached:
            row = self.encoder.rows([(paths[0], views[0])], blocks)[:]
            gigabytes = row.nbytes * len(paths) * len(views) / 1e9
            if gigabytes <= self.settings.cache_limit_gb:
                return CachedViews(self.encoder, paths, views, blocks)
            self._log(f"Encoding on every pass: a cache would take {gigabytes:.1f} GB, past INPUT.CACHE_LIMIT_GB.")
        return FreshViews(self.encoder.pixels, paths, views[0], self.from_pixels)

    def _note_preprocessing(self, backbone: Backbone) -> None:
        own, settings = backbone.preprocessing, self.settings
        for key, given, used in (
            ("SIZE", settings.size[0], backbone.image_size),
            ("INTERPOLATION", settings.interpolation, own.interpolation),
            ("PIXEL_MEAN", settings.pixel_mean, tuple(own.mean)),
            ("PIXEL_STD", settings.pixel_std, tuple(own.std)),
        ):
            if given and given != used:
                self._log(f"INPUT.{key} is {given}, but {backbone.name} was trained with {used}, which is used.")
