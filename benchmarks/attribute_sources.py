"""Compares the sources of attributes, and crops with retrieval, by worst-group accuracy and time.

python benchmarks/attribute_sources.py WATERBIRDS POOL [--vlm-url http://127.0.0.1:8000/v1]
"""

import os
import tempfile
import time
from pathlib import Path
from typing import Any

import typer

from despur.errors import plain_errors
from despur.files import cache_root
from despur.pipeline.run import run

WITHOUT_TILES = '{"chat_template_kwargs": {"processor_kwargs": {"do_image_splitting": false}}}'
# The other parts of the intervention do most of the work, and would hide what the pseudo images add.
PSEUDO_LOSS_ALONE = {"swaps": False, "balance": False, "erase": False, "intervention": "full", "sas_fraction": 1.0}


def accuracies(scores: dict[str, Any]) -> str:
    worst = scores["worst_group"]
    interval = f"{100 * worst['low']:.0f} to {100 * worst['high']:.0f}"
    return f"{100 * worst['accuracy']:.1f} ({interval}) | {100 * scores['mean']['accuracy']:.1f}"


def main(
    waterbirds: Path,
    pool: Path,
    backbone: str = "ViT-B/32",
    vlm: str = "HuggingFaceTB/SmolVLM-500M-Instruct",
    vlm_url: str | None = None,
) -> None:
    variants: dict[str, dict[str, Any]] = {"vocabulary | crops": {}, "model in process | crops": {"vlm": vlm}}
    if vlm_url:
        variants["model on a server | crops"] = {"vlm": vlm, "vlm_url": vlm_url, "vlm_extra_body": WITHOUT_TILES}
    variants["vocabulary | retrieval"] = {"pool": pool}
    variants["vocabulary | crops, L_pse alone"] = PSEUDO_LOSS_ALONE
    variants["vocabulary | retrieval, L_pse alone"] = {"pool": pool, **PSEUDO_LOSS_ALONE}

    features = cache_root().absolute() / "features"
    features.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as temporary:
        # Features are shared with other runs, and replies are not, so that every question is really asked.
        folder = Path(temporary)
        (folder / "features").symlink_to(features)
        os.environ["DESPUR_CACHE"] = temporary
        warm_up = run(waterbirds, folder / "warm-up", backbone=backbone, pool=pool)
        print(f"plain head | {accuracies(warm_up.results['models']['plain'])}")
        times = []
        for number, (name, options) in enumerate(variants.items()):
            started = time.perf_counter()
            result = run(waterbirds, folder / str(number), backbone=backbone, **options)
            times.append(time.perf_counter() - started)
            scores, images = result.results["models"]["shielded"], len(list(result.folder.glob("pseudo_imgs/*/*/*")))
            print(f"{name} | {accuracies(scores)} | {times[-1] / times[0]:.1f}× ({times[-1]:.0f} s)")
            print(f"    {images} pseudo images; {result.encoded_images} views encoded; {result.spurious}", flush=True)


if __name__ == "__main__":
    with plain_errors():
        typer.run(main)
