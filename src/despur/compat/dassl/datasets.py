"""A Dassl dataset as despur's dataset type."""

from pathlib import Path
from typing import Any

from despur.compat.coop.data import benchmark_named
from despur.data.dataset import DEFAULT_TEMPLATE, Dataset, Sample
from despur.data.folders import absolute
from despur.names import unique_names


def from_dassl(dataset: Any, name: str, root: str) -> Dataset:
    """Its shots and classes are taken as they are. If it has several domains, they are the groups' contexts."""
    has_domains = len({item.domain for item in dataset.train_x}) > 1
    train, val, test = (
        tuple(
            Sample(str(absolute(item.impath)), item.label, str(item.domain) if has_domains else None) for item in part
        )
        for part in (dataset.train_x, dataset.val or (), dataset.test or ())
    )
    words = tuple(class_name.replace("_", " ") for class_name in dataset.classnames)
    benchmark = benchmark_named(name)
    template = benchmark.template if benchmark else DEFAULT_TEMPLATE
    return Dataset(absolute(Path(root)), unique_names(dataset.classnames), words, train, val, test, template)
