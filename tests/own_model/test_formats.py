import json
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from spots import preprocess
from timm.models._hub import save_for_hf
from torch import nn
from torchvision import transforms

from despur.data.load import load_dataset
from despur.errors import DespurError
from despur.own_model.formats.load import load_model
from despur.own_model.preprocessing import Preprocessing
from despur.own_model.runner import start_runner
from despur.training.logistic import Linear


@pytest.fixture(scope="module")
def dataset(biased):
    return load_dataset(biased)


def body():
    torch.manual_seed(0)
    return [nn.Conv2d(3, 5, 3, 4), nn.BatchNorm2d(5), nn.GELU(), nn.AdaptiveAvgPool2d(1)]


def network(*head):
    return nn.Sequential(*body(), *(head or (nn.Flatten(), nn.Dropout(), nn.Linear(5, 2)))).eval()


class Functional(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.weight, self.bias = nn.Sequential(*body()), nn.Parameter(torch.randn(5, 2)), torch.randn(2)
        self.bias = nn.Parameter(self.bias)

    def forward(self, pixels):
        with torch.no_grad():
            features = self.body(pixels).view(pixels.shape[0], -1)
        return {"logits": features @ self.weight + self.bias}


def as_onnx(model, folder):
    torch.onnx.export(model, (torch.rand(3, 3, 32, 32),), folder / "m.onnx", dynamo=False)
    return folder / "m.onnx"


def as_pt2(model, folder, is_dynamic=False):
    shapes = [{0: torch.export.Dim("images")}] if is_dynamic else None
    torch.export.save(torch.export.export(model, (torch.rand(3, 3, 32, 32),), dynamic_shapes=shapes), folder / "m.pt2")
    return folder / "m.pt2"


def as_timm(folder):
    sizes = {"img_size": 32, "patch_size": 16, "embed_dim": 12, "depth": 1}
    model = timm.create_model("vit_tiny_patch16_224", num_classes=2, **sizes).eval()
    save_for_hf(model, folder / "m", {"label_names": ["spot", "dot"]}, sizes, safe_serialization=True)
    return model, folder / "m"


def as_transformers(folder):
    transformers = pytest.importorskip("transformers")
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1], id2label={0: "dot", 1: "spot"})
    model = transformers.ResNetForImageClassification(config).eval()
    model.save_pretrained(folder / "m")
    transformers.ViTImageProcessor(size={"height": 32, "width": 32}).save_pretrained(folder / "m")
    return model, folder / "m"


def plain_logits(output):
    return output["logits"] if isinstance(output, dict) else output


FORMS = {
    "module": lambda folder: (model := network(), model),
    "functional": lambda folder: (model := Functional().eval(), model),
    "convolution": lambda folder: (model := network(nn.Conv2d(5, 2, 1), nn.Flatten()), model),
    "onnx": lambda folder: (model := network(), as_onnx(model, folder)),
    "onnx, matmul": lambda folder: (model := Functional().eval(), as_onnx(model, folder)),
    "pt2": lambda folder: (model := network(), as_pt2(model, folder)),
    "pt2, any batch": lambda folder: (model := Functional().eval(), as_pt2(model, folder, is_dynamic=True)),
    "pt2, transformer": lambda folder: (model := as_timm(folder)[0], as_pt2(model, folder)),
    "timm": as_timm,
    "transformers": as_transformers,
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("form", FORMS)
def test_each_form_answers_as_torch_does_and_takes_a_new_layer(form, dataset, tmp_path):
    model, given = FORMS[form](tmp_path)
    paths = [each.path for each in dataset.train[::30]]
    pixels = torch.stack([preprocess(Image.open(path)) for path in paths])
    runner = start_runner(given, preprocess, ["spot", "dot"], dataset, "cpu")
    answers = runner.on_files(paths)
    torch.testing.assert_close(answers.logits, plain_logits(model(pixels)).detach().flip(1), atol=1e-4, rtol=0)

    layer = Linear(torch.randn(2, answers.features.shape[1]), torch.randn(2))
    changed, is_faithful = runner.with_last_layer(layer)
    changed.save(saved := tmp_path / changed.file_name)
    again = start_runner(changed.native if given is model else saved, preprocess, ["spot", "dot"], dataset, "cpu")
    assert is_faithful
    torch.testing.assert_close(again.on_files(paths).logits, layer(answers.features), atol=1e-4, rtol=0)
    torch.testing.assert_close(runner.on_files(paths).logits, answers.logits)
    if form == "pt2":
        by_torch = torch.export.load(saved).module()(pixels[:3]).detach()
        torch.testing.assert_close(by_torch.flip(1), layer(answers.features[:3]), atol=1e-4, rtol=0)
    if form in ("timm", "transformers"):
        own = start_runner(saved, None, None, dataset, "cpu")
        assert (own.columns, own.class_order) == ([1, 0] if form == "timm" else [0, 1], "from the model's own labels")


@pytest.mark.parametrize("end", [nn.Softmax(1), nn.LogSoftmax(1), nn.Sigmoid()])
def test_probabilities_are_read_as_logits(end, dataset):
    model = network(nn.Flatten(), nn.Linear(5, 1 if isinstance(end, nn.Sigmoid) else 2), end)
    logits = start_runner(model, preprocess, None, dataset, None).on_files([dataset.train[0].path]).logits[0]
    plain = model[:-1](preprocess(Image.open(dataset.train[0].path))[None])[0].detach()
    assert float(logits[1] - logits[0]) == pytest.approx(float(plain[-1] - plain[:-1].sum()), abs=1e-5)


class Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    with zipfile.ZipFile(as_pt2(network(), tmp_path_factory.mktemp("pt2"))) as file:
        return {name.partition("/")[2]: file.read(name) for name in file.namelist()}


def rewritten(archive, folder, changes):
    with zipfile.ZipFile(folder / "m.pt2", "w") as file:
        for name, content in (archive | changes).items():
            file.writestr(f"m/{name}", content)
    return folder / "m.pt2"


def test_no_code_in_an_archive_is_run(archive, dataset, tmp_path):
    mark, graph = tmp_path / "mark", json.loads(archive["models/model.json"])
    code, pickled = f"open({str(mark)!r}, 'w')", pickle.dumps(Touch(mark))
    graph["guards_code"] = [code]
    list(graph["graph_module"]["graph"]["tensor_values"].values())[-1]["sizes"][0] = {"as_expr": {"expr_str": code}}
    unread = {"models/model.json": json.dumps(graph), "data/sample_inputs/model.pt": pickled}
    assert start_runner(rewritten(archive, tmp_path, unread), preprocess, None, dataset, "cpu").last_layer

    config = archive["data/weights/model_weights_config.json"].replace(b'"use_pickle": false', b'"use_pickle": true')
    weights = {"data/weights/model_weights_config.json": config, "data/weights/weight_0": pickled}
    with pytest.raises(DespurError, match="as a pickle"):
        load_model(rewritten(archive, tmp_path, weights))
    for target in ("torch.load", "torch.ops.aten.from_file.default", "torch.ops.aten.save.default"):
        graph["graph_module"]["graph"]["nodes"][0]["target"] = target
        with pytest.raises(DespurError, match="no plain tensor operator"):
            load_model(rewritten(archive, tmp_path, {"models/model.json": json.dumps(graph)}))

    for name in ("m.pt", "pickle.pt2", "pickle.onnx"):
        (tmp_path / name).write_bytes(pickled)
        with pytest.raises(DespurError, match=name):
            load_model(tmp_path / name)
    folder = as_timm(tmp_path)[1]
    (folder / "model.safetensors").unlink()
    torch.save(Touch(mark), folder / "pytorch_model.bin")
    with pytest.raises(DespurError, match="did not load"):
        load_model(folder)
    assert not mark.exists()


@pytest.mark.filterwarnings("ignore")
def test_an_onnx_file_may_carry_its_classes_and_resizing(dataset, tmp_path):
    onnx = pytest.importorskip("onnx")
    model = onnx.load(path := as_onnx(network(), tmp_path))
    rule = {"size": 32, "mode": "squash", "filter": "bicubic"}
    onnx.helper.set_model_props(model, {"class_names": '["spot", "dot"]', "resize": json.dumps(rule)})
    onnx.save(model, path)
    logits = start_runner(path, None, None, dataset, None).on_files([dataset.train[0].path]).logits
    torch.testing.assert_close(logits, network()(preprocess(Image.open(dataset.train[0].path))[None]).detach().flip(1))


def test_a_program_in_training_mode_is_refused(tmp_path):
    with pytest.raises(DespurError, match="training mode"):
        load_model(as_pt2(network().train(), tmp_path))


def test_preprocessing_equals_torchvision():
    image = Image.fromarray(np.random.default_rng(0).integers(0, 255, (50, 70, 3), dtype=np.uint8))
    mean, std = [0.4, 0.5, 0.6], [0.2, 0.3, 0.4]
    steps = [transforms.Resize(40), transforms.CenterCrop(32), transforms.ToTensor(), transforms.Normalize(mean, std)]
    assert torch.equal(Preprocessing(size=32, resize=40, mean=mean, std=std)(image), transforms.Compose(steps)(image))
    as_opencv = np.asarray(image.resize((20, 30), Image.Resampling.BILINEAR))[..., ::-1].transpose(2, 0, 1)
    assert np.allclose(Preprocessing(size=(30, 20), channels="bgr", white=255)(image), as_opencv)


@pytest.mark.parametrize(
    ("model", "given", "message"),
    [
        ({"weight": 1}, {}, "of type dict. Give a torch.nn.Module"),
        ("missing.onnx", {}, "does not exist"),
        (network(), {"preprocess": None}, "does not say how images are prepared"),
        (network(), {"preprocess": 224}, "preprocess is of type int"),
        (network(), {"preprocess": lambda image: image}, "it returned"),
        (network(), {"preprocess": {"size": 32, "mean": [0, 0]}}, "one for each channel"),
        (network(), {"preprocess": {"size": 32, "channels": "grey"}}, r"failed on an input of shape \[4, 1, 32, 32\]"),
        (network(nn.Flatten()), {}, "5 outputs, but the data has 2 classes"),
        (network(), {"classes": ["dot", "spot", "ring"]}, "2 outputs, but 3 classes are named"),
        (network(), {"classes": ["dot", "ring"]}, "named for 'spot'"),
        (network(), {"classes": "dot,spot"}, "Give a list"),
    ],
)
def test_a_mistake_names_its_remedy(model, given, message, dataset):
    with pytest.raises(DespurError, match=message):
        start_runner(model, **{"preprocess": preprocess, "classes": None} | given, dataset=dataset, device=None)
