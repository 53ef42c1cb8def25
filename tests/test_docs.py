"""Every sh and Python block of the docs is run, page by page, with tiny models in place of the real ones."""

import ast
import json
import re
import runpy
import shutil
import sys
from argparse import ArgumentParser
from contextlib import suppress
from itertools import dropwhile
from pathlib import Path
from types import ModuleType

import pytest
import timm
import torch
import typer
from conftest import TINY_CLIP, save_random_clip
from doc_examples import CHECKOUT, PAGES, blocks_of, commands_of, prepare
from torchvision import datasets, transforms

import despur
from despur.backbone import object_views, weights
from despur.backbone.names import local_weights
from despur.cli.main import app
from despur.experiment import demo_data
from despur.registry import Registry
from despur.report.notebook import NotebookResult
from despur.shortcuts.pseudo import crops

# What is only parsed, and why. Each pattern is looked for in a command, or in a Python block.
NOT_RUN = {
    r"^make ": "It installs, or runs these tests",
    r"^(python -m )?pytest": "It runs these tests",
    r"^python benchmarks/": "It measures, for up to hours, on real datasets",
    r"^(transformers serve|llama-server) ": "It is another project's server",
    r"^despur .*--vlm (?!.*--dry-run)": "It needs a vision-language model: see tests/vlm",
    r"^despur .*--diffusion": "It needs a diffusion model: see tests/pseudo",
    r"from despur\.dassl import": "It is part of a Dassl project: see tests/coop",
}


class Parsed(BaseException):
    """The real parser took the arguments."""


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return prepare(tmp_path_factory.mktemp("docs"))


@pytest.fixture(scope="module", autouse=True)
def tiny_models(tmp_path_factory, tiny_dino):
    """A name must still be one that open_clip or timm knows."""
    config = TINY_CLIP | {"vision_cfg": TINY_CLIP["vision_cfg"] | {"image_size": 224, "patch_size": 56}}
    clip = str(save_random_clip(tmp_path_factory.mktemp("clip"), config))
    resolve, load, create = weights.resolve_name, object_views._load, timm.create_model

    def tiny_network(name, pretrained=False, **options):
        is_download = pretrained and timm.is_model(name)
        return create("test_resnet", **options) if is_download else create(name, pretrained, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(weights, "resolve_name", lambda name: resolve(name) and resolve(local_weights(name) or clip))
        patch.setattr(object_views, "_load", lambda name: load(str(tiny_dino)))
        patch.setattr(crops, "purify", lambda *_: [0, 1])  # random weights may see no attribute in any crop
        patch.setattr(demo_data, "_TRAINING", 20)
        patch.setattr(demo_data, "_TEST_PER_GROUP", 3)
        patch.setattr(timm, "create_model", tiny_network)
        patch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
        patch.setenv("DESPUR_CACHE", str(tmp_path_factory.mktemp("docs_cache")))
        yield


@pytest.fixture
def folder(files, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(files, tmp_path / "reader", symlinks=True))
    monkeypatch.setenv("DATA", "ROOT")
    return tmp_path / "reader"


@pytest.fixture
def reader(folder, monkeypatch):
    """The module that a page's Python blocks share, with the objects that the prose takes a reader to have."""
    module, add, added = ModuleType("reader"), Registry.add, []
    monkeypatch.setitem(sys.modules, "reader", module)
    monkeypatch.setattr(Registry, "add", lambda self, name, part: added.append((self, name)) or add(self, name, part))
    torch.manual_seed(0)
    module.model = timm.create_model("test_resnet", num_classes=2).eval()
    module.preprocess = transforms.Compose([transforms.Resize((32, 32)), transforms.ToTensor()])
    module.plain_dataset = module.train_dataset = datasets.ImageFolder("photos/train", module.preprocess)
    yield module
    for registry, name in added:
        if getattr(registry._parts.get(name), "__module__", None) == "reader":
            del registry._parts[name]


def is_run(text):
    return not any(re.search(pattern, text) for pattern in NOT_RUN)


def start(words):
    """As the shell would, but in this process."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", words[2:] if words[:2] == ["python", "-m"] else words[words[0] == "python" :])
        if words[0] == "despur":
            app()
        elif words[1] == "-m":
            runpy.run_module(words[2], run_name="__main__")
        else:
            patch.syspath_prepend(Path(words[1]).parent)
            runpy.run_path(words[1], run_name="__main__")


def shortened(words):
    """One process, and for CoOp's commands one epoch and one seed. The last of an option wins."""
    if words[0] == "torchrun":
        words = ["python", *dropwhile(lambda word: word != "-m" and not word.endswith(".py"), words)]
    if words[:2] == ["despur", "benchmark"]:
        return [*words, "--seeds", "1", "--shots", "1,2" if "--few-shot" in words else "2", "--set=OPTIM.MAX_EPOCH=1"]
    return [*words, "OPTIM.MAX_EPOCH", "1"] if "--trainer" in words else words


def run_command(words):
    if "DIR" in words and not Path("DIR").exists():
        despur.run("DATA", "DIR", backbone="ViT-B/32")
    try:
        start(shortened(words))
    except SystemExit as end:
        assert end.code in (None, 0, *[3] * ("--fail-on" in words)), f"It ends with: {end.code}"


def parse_command(words):
    """Options, keys and targets must exist, though the files that they name need not."""
    if words[0] == "make":
        assert all(f"\n{target}:" in (CHECKOUT / "Makefile").read_text() for target in words[1:])
    elif "pytest" in words:
        assert all((CHECKOUT / word).exists() for word in words if word.startswith("tests"))
    elif words[0] in ("despur", "python"):
        assert words[0] == "despur" or re.search("parse_args|typer", Path(words[1]).read_text()), "It has no parser"
        parse = ArgumentParser.parse_args

        def stop(*_, **__):
            raise Parsed

        with pytest.MonkeyPatch.context() as patch, suppress(Parsed):
            patch.setattr(ArgumentParser, "parse_args", lambda *given: stop(parse(*given)))
            patch.setattr(typer.core.TyperCommand, "invoke", stop)
            start(words)


def parse_python(block):
    """What it imports from despur must exist."""
    for node in ast.walk(ast.parse(block.code)):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("despur"):
            exec(ast.unparse(node), {})


@pytest.mark.parametrize("page", PAGES)
def test_the_examples_of_a_page(page, folder, reader):
    for block in blocks_of(page):
        print(block.place)  # pytest shows it beside a failure
        if block.kind == "sh":
            for words in commands_of(block, folder):
                print("$", *words)
                (run_command if is_run(" ".join(words)) else parse_command)(words)
        elif is_run(block.code):
            exec(compile(block.code, block.place, "exec"), vars(reader))
        else:
            parse_python(block)


def test_the_notebook(folder):
    cells = json.loads((CHECKOUT / "examples/three_jobs.ipynb").read_text())["cells"]
    names, shown = {}, []
    for cell in (cell for cell in cells if cell["cell_type"] == "code"):
        assert (cell["outputs"], cell["execution_count"]) == ([], None)
        statements = ast.parse("".join(cell["source"])).body
        last = statements.pop() if isinstance(statements[-1], ast.Expr) else None
        exec(ast.unparse(statements), names)
        if last:  # as Jupyter shows it
            value = eval(ast.unparse(last), names)
            shown.append(value._repr_html_() if isinstance(value, NotebookResult) else repr(value))
    assert sum("<strong>" in each for each in shown) == 3
    assert type(names["repaired"].model) is type(names["model"])


def test_each_exception_is_still_needed(folder):
    blocks = [block for page in PAGES for block in blocks_of(page)]
    texts = [block.code for block in blocks if block.kind == "python"]
    texts += [" ".join(words) for block in blocks if block.kind == "sh" for words in commands_of(block, folder)]
    assert [pattern for pattern in NOT_RUN if not any(re.search(pattern, text) for text in texts)] == []


@pytest.mark.parametrize(
    "command",
    [
        "despur run DATA --out served --vlm any --no-such-option",
        "python benchmarks/yardstick.py DATA WORK --scored nothing",
        "pytest tests/nothing.py",
        "make nothing",
    ],
)
def test_a_slip_in_what_is_only_parsed_fails(command, folder):
    with pytest.raises((AssertionError, SystemExit)):
        parse_command(command.split())
