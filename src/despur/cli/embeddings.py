"""`despur embeddings`: GroupDRO on `.npy` files."""

import math
from pathlib import Path
from typing import Annotated, Any

import typer

from despur.errors import DespurError
from despur.terminal import say


def embeddings(
    embeddings: Annotated[Path, typer.Argument(help="A .npy file of [rows, features].")],
    labels: Annotated[Path, typer.Argument(help="A .npy file with each row's label: whole numbers or strings.")],
    groups: Annotated[Path, typer.Argument(help="A .npy file with each row's group.")],
    out: Annotated[Path | None, typer.Option(help="A folder for report.html, results.json and the head.")] = None,
    epochs: int = 10,
    batch_size: int = 128,
    lr: float = 1e-3,
    hidden_dim: Annotated[int | None, typer.Option(help="Give the heads a hidden layer of this size.")] = None,
    seed: int = 0,
) -> None:
    """Rate the risk of a shortcut in your own embeddings, and train a GroupDRO head on them."""
    from safetensors.torch import save

    from despur.experiment.ownership import Outputs
    from despur.files import write_bytes, write_json
    from despur.groupdro import GroupDROConfig, GroupDRODetector

    outputs = Outputs(out, "despur embeddings") if out else None
    if outputs:
        outputs.check("head.safetensors", "results.json", "report.html")
    config = GroupDROConfig(n_epochs=epochs, batch_size=batch_size, lr=lr, hidden_dim=hidden_dim, seed=seed)
    detector = GroupDRODetector(config).fit(*map(_open_array, (embeddings, labels, groups)))
    print(detector.summary())
    if outputs is None:
        return
    assert detector.model_ is not None
    with outputs.writing() as into:
        write_bytes(into / "head.safetensors", save(detector.model_.state_dict()))
        write_json(into / "results.json", _as_json(detector.get_report() | {"classes": detector.classes_}))
        detector.generate_report(into / "report.html")
    say(f"Report: {outputs.folder / 'report.html'}")


def _open_array(path: Path) -> Any:
    """Memory-mapped, so that a file may be larger than memory."""
    from numpy.lib.format import open_memmap

    if not path.is_file():
        raise DespurError(f"{path} is not a file. Check the path.")
    try:
        return open_memmap(path, "r")
    except ValueError:
        raise DespurError(
            f"{path} is not a whole .npy array of numbers or strings. Write it with numpy.save; "
            "an array of Python objects, as pandas gives for text, needs .astype(str) first."
        ) from None


def _as_json(value: Any) -> Any:
    """JSON has no arrays of numpy's, and no NaN."""
    if isinstance(value, dict):
        return {key: _as_json(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_as_json(item) for item in value]
    if hasattr(value, "tolist"):
        return _as_json(value.tolist())
    return None if isinstance(value, float) and math.isnan(value) else value
