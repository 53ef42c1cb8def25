"""The GroupDRO detector: accuracy on Waterbirds, speed beside shortkit-ml, and memory on a file-backed dataset.

python benchmarks/groupdro.py accuracy WATERBIRDS
python benchmarks/groupdro.py speed        # with shortkit-ml on PYTHONPATH
python benchmarks/groupdro.py memory
"""

import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import typer
from torch.utils.data import Dataset, IterableDataset

from despur.compat.shortkit.synthetic import generate_linear_shortcut
from despur.errors import plain_errors
from despur.groupdro import GroupDROConfig, GroupDRODetector

FEATURES = 512
app = typer.Typer(add_completion=False)


@app.command()
def accuracy(waterbirds: Path, backbone: str = "ViT-B/32", seeds: int = 5) -> None:
    """Default settings, fitted on the training split alone and scored on the test split."""
    from despur.backbone.clip import load_backbone
    from despur.backbone.encoder import Encoder
    from despur.data.load import load_dataset

    dataset, encoder = load_dataset(waterbirds), Encoder(load_backbone(backbone))

    def arrays(samples):
        names = [dataset.class_names[sample.label] for sample in samples]
        groups = [f"{name} on {sample.group}" for name, sample in zip(names, samples, strict=True)]
        return encoder.features([sample.path for sample in samples]), np.array(names), np.array(groups)

    train, (features, labels, groups) = arrays(dataset.train), arrays(dataset.test)
    for seed in range(seeds):
        detector = GroupDRODetector(GroupDROConfig(seed=seed)).fit(*train)
        if not seed:
            print(detector.summary(), end="\n\n")
        correct = detector.predict(features) == labels
        worst = min(correct[groups == group].mean() for group in set(groups))
        reported = detector.get_report()["metrics"]["worst_group_acc"]
        print(f"seed {seed}: test worst group {worst:.1%}, mean {correct.mean():.1%}; reported worst {reported:.1%}")


@app.command()
def speed() -> None:
    """Each with its defaults: 10 epochs, batches of 128. The least CPU time of several fits, after a warm-up."""
    from shortcut_detect.groupdro.groupdro import GroupDRODetector as ShortKit

    def seconds(make, data) -> float:
        started = time.process_time()
        make().fit(*data)
        return time.process_time() - started

    for make in GroupDRODetector, ShortKit:
        seconds(make, generate_linear_shortcut(500, FEATURES))
    for rows, repeats in (5_000, 9), (500_000, 1):
        data = generate_linear_shortcut(rows, FEATURES)
        ours, theirs = np.min([[seconds(GroupDRODetector, data), seconds(ShortKit, data)] for _ in range(repeats)], 0)
        print(f"{rows:,} rows: despur {ours:.2f} s, shortkit-ml {theirs:.2f} s, {theirs / ours:.1f} times as fast")


class FileRows(Dataset):
    """A row is its label, its group and its features, in fp32."""

    def __init__(self, path: Path, rows: int) -> None:
        self.file, self.rows = path.open("rb", buffering=0), rows

    def __len__(self) -> int:
        return self.rows

    def __getitem__(self, index: int):
        self.file.seek(index * 4 * (FEATURES + 2))
        row = np.frombuffer(bytearray(self.file.read(4 * (FEATURES + 2))), np.float32)
        return row[2:], int(row[0]), int(row[1])


class FileStream(IterableDataset):
    def __init__(self, path: Path, rows: int) -> None:
        self.rows = FileRows(path, rows)

    def __iter__(self):
        return (self.rows[index] for index in range(len(self.rows)))


def peak_megabytes(path: Path, rows: int, iterable: bool) -> float:
    detector = GroupDRODetector(GroupDROConfig(n_epochs=1))
    if iterable:
        detector.fit_dataset(FileStream(path, rows), val_dataset=FileStream(path, 5_000))
    else:
        detector.fit_dataset(FileRows(path, rows))
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024  # Linux counts in kB


@app.command()
def memory() -> None:
    """The peak resident memory of a new process that fits one epoch."""
    with tempfile.NamedTemporaryFile() as file:
        for seed in range(100):
            embeddings, labels, groups = generate_linear_shortcut(5_000, FEATURES, seed=seed)
            file.write(np.column_stack([labels, groups, embeddings]).astype(np.float32).tobytes())
        file.flush()
        with ProcessPoolExecutor(1, get_context("forkserver"), max_tasks_per_child=1) as pool:
            for iterable in False, True:
                for rows in 50_000, 500_000:
                    peak = pool.submit(peak_megabytes, Path(file.name), rows, iterable).result()
                    kind = "iterable" if iterable else "map"
                    print(f"{kind} dataset, {rows:,} rows ({rows * FEATURES * 4 / 2**20:,.0f} MB): peak {peak:,.0f} MB")


if __name__ == "__main__":
    with plain_errors():
        app()
