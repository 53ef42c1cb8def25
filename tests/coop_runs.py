"""A miniature EuroSAT in CoOp's layout, and ways to run sas_train.py on it."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from despur.compat.coop.arguments import train_parser
from despur.compat.coop.train import run_command
from despur.experiment.checkpoint_files import find_checkpoint

CHECKOUT = Path(__file__).parents[1]
CLASSES = ["Forest", "F/A-18", "Sea or Lake", "River", "Pasture_Land", "Highway or Road"]
SPURIOUS = {name: ["snow", "a wooden fence"][: 1 + label % 2] for label, name in enumerate(CLASSES)}
RECIPE = (
    "OPTIM.NAME sgd OPTIM.LR 0.02 OPTIM.MAX_EPOCH 3 OPTIM.LR_SCHEDULER cosine OPTIM.WARMUP_EPOCH 1 "
    "OPTIM.WARMUP_TYPE constant DATALOADER.TRAIN_X.BATCH_SIZE 5 TRAINER.COOP.N_CTX 4 TRAINER.COOP.PREC fp32 "
    "INPUT.SIZE (32,32) INPUT.CACHED_VIEWS 2 USE_CUDA False"
)


def save_picture(path, rng, colour):
    path.parent.mkdir(parents=True, exist_ok=True)
    noise = rng.normal(colour, 40, (6, 6, 3)).clip(0, 255).astype(np.uint8)
    Image.fromarray(noise).resize((40, 40), Image.Resampling.NEAREST).save(path)


def make_data(root):
    """`eurosat/`, the same images with groups in `grouped.csv`, `spurious.json` and `pseudo/`."""
    rng = np.random.default_rng(0)
    splits, rows = {"train": [], "val": [], "test": []}, ["path,label,split,group"]
    for label, name in enumerate(CLASSES):
        colour = rng.uniform(0, 255, 3)
        for number, split in enumerate(["train"] * 6 + ["val"] * 2 + ["test"] * 4):
            path = f"{label}/{number}.jpg"
            save_picture(root / "eurosat/2750" / path, rng, colour)
            splits[split].append([path, label, name])
            rows.append(f"eurosat/2750/{path},{name},{split},{'day' if number % 3 else 'night'}")
        for attribute in SPURIOUS[name]:
            for number in range(3):
                save_picture(root / "pseudo" / name.replace("/", "_") / attribute / f"{number}.jpg", rng, 255 - colour)
    (root / "eurosat/split_zhou_EuroSAT.json").write_text(json.dumps(splits))
    (root / "grouped.csv").write_text("\n".join(rows))
    (root / "spurious.json").write_text(json.dumps(SPURIOUS))
    return root


class Runs:
    def __init__(self, root, backbone, folder):
        self.root, self.backbone, self.folder = root, backbone, folder
        self.given = f"TRAINER.SAS.SPURIOUS_ATTR_PATH {root}/spurious.json TRAINER.SAS.PSEUDO_IMGS_DIR {root}/pseudo"

    def words(self, name, trainer="CoOp", pairs="", flags=""):
        return (
            f"--root {self.root} --backbone {self.backbone} --seed 1 --trainer {trainer} "
            f"--dataset-config-file configs/datasets/eurosat.yaml --output-dir {self.folder / name} {flags} "
            f"{RECIPE} {pairs}"
        ).split()

    def __call__(self, *arguments, **options):
        run_command(train_parser().parse_args(self.words(*arguments, **options)))
        return self.folder / arguments[0]


def python(*words, **options):
    return call(sys.executable, *words, **options)


def call(*words, cwd=CHECKOUT, **variables):
    environment = os.environ | {"OMP_NUM_THREADS": "1"} | {name: str(value) for name, value in variables.items()}
    done = subprocess.run(list(map(str, words)), cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def weights(run):
    return torch.load(find_checkpoint(run, None))["state_dict"]


def results(run):
    return json.loads((run / "results.json").read_text())


def assert_same_run(one, other, tolerance=0.0):
    torch.testing.assert_close(weights(one), weights(other), rtol=tolerance, atol=tolerance)
    assert results(one) == results(other)
