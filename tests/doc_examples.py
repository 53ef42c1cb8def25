"""The code blocks of the docs, the files that they name, and a way to run their commands in this process."""

import json
import re
import shutil
import subprocess
from pathlib import Path
from textwrap import dedent
from typing import NamedTuple

import numpy as np
import timm
from image_trees import save_all, texture

CHECKOUT = Path(__file__).parents[1]
PAGES = ["README.md", *sorted(f"docs/{page.name}" for page in CHECKOUT.glob("docs/*.md"))]
PROGRAMS = ("despur", "python", "torchrun", "make", "pytest", "transformers", "llama-server")

_FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
_COMMAND = re.compile(rf"^(\w+=\S+ )*({'|'.join(PROGRAMS)}|bash) ", re.MULTILINE)
_KINDS = {"sh": "sh", "bash": "sh", "python": "python"} | dict.fromkeys(["csv", "json", "yaml", "toml", "text"])


class Block(NamedTuple):
    place: str
    kind: str
    code: str


def blocks_of(page):
    text = (CHECKOUT / page).read_text()
    fences = list(_FENCE.finditer(text))
    assert 2 * len(fences) == len(re.findall(r"^[ >]*(?:```|~~~)", text, re.MULTILINE)), f"{page} has an odd fence"
    for fence in fences:
        language, code = fence[1], dedent(fence[2])
        place = f"{page}:{len(text[: fence.start()].splitlines()) + 1}"
        assert not language or language in _KINDS, f"{place}: say in _KINDS whether {language} is code"
        if not language:
            language = "python" if "import " in code else "sh" if _COMMAND.search(code) else "text"
        if kind := _KINDS[language]:
            yield Block(place, kind, code)


def commands_of(block, folder):
    """The words of each program that bash starts for the block, directly or through a script. None is really run."""
    programs, log = folder / ".programs", folder / ".commands"
    if not programs.exists():
        programs.mkdir()
        for name in PROGRAMS:
            (programs / name).write_text(f"#!/bin/sh\nprintf '%s\\0' {name} \"$@\" '#end' >> \"$COMMANDS\"\n")
            (programs / name).chmod(0o755)
        for name in ("bash", "basename", "dirname"):
            (programs / name).symlink_to(shutil.which(name))
    log.write_text("")
    variables = {"PATH": programs, "COMMANDS": log, "PYTHON": "python", "DATA": "ROOT", "OUTPUT": "output"}
    code = block.code.replace("/path/to/datasets", "ROOT")
    done = subprocess.run([programs / "bash", "-euc", code], cwd=folder, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, f"{block.place}: {done.stderr} If that is a program to check, add it to PROGRAMS."
    return [command.split("\0") for command in log.read_text().split("\0#end\0")[:-1]]


def prepare(folder):
    """What the examples take a reader to have."""
    seeds = iter(range(10_000))

    def draw(paths):
        return save_all(folder, {path: texture(next(seeds), (48, 48)) for path in paths})

    def write(path, *lines):
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text("".join(f"{line}\n" for line in lines))

    splits = ["train"] * 12 + ["test"] * 4
    photos = [(f"{split}/{name}/{n:03}.jpg", name, n) for name in ("cat", "dog") for n, split in enumerate(splits)]
    draw(f"photos/{path}" for path, _, _ in photos)
    shutil.copytree(folder / "photos", folder / "DATA")
    write("photos.csv", "path,label,site", *(f"photos/{path},{name},{'ns'[n % 2]}" for path, name, n in photos))
    write("predictions.csv", "path,label", *(f"{path},{name if n % 3 else 'dog'}" for path, name, n in photos))
    draw(["one.jpg", *(f"{name}/{n}.jpg" for name in ("new-photos", "more-photos", "FOLDER") for n in range(3))])
    draw(f"cats-and-dogs/{name}.{n}.jpg" for name in ("cat", "dog") for n in range(8))

    birds = [(f"{n}.jpg", n % 2, n // 16, int(n % 8 in (1, 3, 5, 6))) for n in range(48)]
    draw(f"WATERBIRDS/{bird[0]}" for bird in birds)
    write("WATERBIRDS/metadata.csv", "img_filename,y,split,place", *(",".join(map(str, bird)) for bird in birds))

    for stem, images, index in (
        ("eurosat", "eurosat/2750", "eurosat/split_zhou_EuroSAT.json"),
        ("caltech101", "caltech-101/101_ObjectCategories", "caltech-101/split_zhou_Caltech101.json"),
        ("dtd", "dtd/images", "dtd/split_zhou_DescribableTextures.json"),
        ("ucf101", "ucf101/UCF-101-midframes", "ucf101/split_zhou_UCF101.json"),
    ):
        names = list(json.loads((CHECKOUT / f"attrs/{stem}/core_attrs.json").read_text()))[:4]
        listed = {
            split: [[f"{label}/{split}{n}.jpg", label, name] for label, name in enumerate(names) for n in range(count)]
            for split, count in (("train", 3), ("val", 1), ("test", 1))
        }
        draw(f"ROOT/{images}/{row[0]}" for rows in listed.values() for row in rows)
        write(f"ROOT/{index}", json.dumps(listed))

    numbers = np.random.default_rng(0)
    np.save(folder / "embeddings.npy", numbers.normal(size=(200, 8)))
    for name in ("labels.npy", "groups.npy"):
        np.save(folder / name, numbers.integers(0, 2, 200))
    network = timm.create_model("test_resnet", num_classes=2)
    timm.models.save_for_hf(network, folder / "net", safe_serialization=True)
    write(".venv/bin/activate")
    for name in ("sap.py", "sas_train.py", "attrs", "configs", "scripts", "benchmarks"):
        (folder / name).symlink_to(CHECKOUT / name)
    return folder
