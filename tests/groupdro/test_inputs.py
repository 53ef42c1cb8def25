import weakref

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, Dataset, IterableDataset, TensorDataset

from despur.compat.shortkit import streams
from despur.compat.shortkit.synthetic import generate_linear_shortcut
from despur.errors import DespurError
from despur.groupdro import GroupDROConfig, GroupDRODetector

X, Y, G = generate_linear_shortcut(1200, 12, 2, correlation=0.9)
TRAIN, VAL = (list(zip(X[part], Y[part], G[part], strict=True)) for part in (slice(600), slice(600, None)))


def detector(**options):
    return GroupDRODetector(GroupDROConfig(**{"n_epochs": 2} | options))


def final(fitted):
    return fitted.get_report()["report"]["final"]


class Stream(IterableDataset):
    def __init__(self, samples):
        self.samples = samples

    def __iter__(self):
        return iter(self.samples)


@pytest.mark.parametrize(
    "dataset",
    [
        TensorDataset(*map(torch.from_numpy, (X, Y, G))),
        [{"embeddings": x, "labels": y, "group_labels": f"group {g}"} for x, y, g in zip(X, Y, G, strict=True)],
        list(zip(X.tolist(), Y.tolist(), G.tolist(), strict=True)),
    ],
    ids=["tensors", "dicts", "lists"],
)
def test_a_map_dataset_gives_what_its_arrays_give(dataset):
    assert final(detector().fit_dataset(dataset)) == pytest.approx(final(detector().fit(X, Y, G)), abs=1e-4)


@pytest.mark.parametrize(
    "arrays",
    [
        (X.tolist(), Y.tolist(), G.tolist()),
        (torch.tensor(X, requires_grad=True), torch.tensor(Y)[:, None], torch.tensor(G)),
        (np.asfortranarray(X, np.float64), 2.0 * Y - 1, G.astype(bytes)),
    ],
    ids=["lists", "tensors", "other types"],
)
def test_arrays_of_any_kind_give_one_result(arrays):
    assert final(detector().fit(*arrays)) == final(detector().fit(X, Y, G))


@pytest.mark.parametrize(
    "fit",
    [
        lambda d: d.fit_dataset(TRAIN, val_dataset=VAL),
        lambda d: d.fit_dataset(
            Stream(TRAIN), Stream(VAL), data_spec={"n_features": 12, "n_classes": 2, "n_groups": 4}
        ),
        lambda d: d.fit_loaders(DataLoader(TRAIN, 64, shuffle=True, drop_last=True), val_loader=DataLoader(VAL, 50)),
    ],
    ids=["map", "iterable", "loaders"],
)
def test_validation_data_gives_the_reported_figures(fit):
    fitted = fit(detector())
    correct = fitted.predict(X[600:]) == Y[600:]
    assert final(fitted)["avg_acc"] == pytest.approx(correct.mean())
    assert final(fitted)["worst_group_acc"] == pytest.approx(min(correct[G[600:] == g].mean() for g in range(4)))
    assert final(fitted)["worst_group_acc"] > 0.8
    assert fitted.get_report()["risk_level"] == "high"


def test_loader_hooks_shape_loaders_that_share_no_row():
    requests = {}

    def factory(request):
        requests[request.stage] = request
        return DataLoader(request.dataset, request.batch_size, request.shuffle, **request.extra_kwargs)

    overrides = {"train": {"batch_size": 256, "timeout": 0}}
    assert final(detector(loader_factory=factory, stage_loader_overrides=overrides).fit(X, Y, G))["avg_acc"] > 0.8
    train, val = requests["train"], requests["val"]
    assert (train.batch_size, train.shuffle, train.extra_kwargs) == (256, True, {"timeout": 0})
    assert (val.batch_size, val.shuffle, len(val.dataset)) == (128, False, pytest.approx(120, abs=3))
    assert not {float(x[0]) for x, _, _ in train.dataset} & {float(x[0]) for x, _, _ in val.dataset}


def test_a_loader_factory_is_asked_on_each_pass():
    once = detector(loader_factory=lambda request: iter(DataLoader(request.dataset, request.batch_size)))
    assert final(once.fit_with_val(X[:600], Y[:600], G[:600], X[600:], Y[600:], G[600:]))["avg_acc"] > 0.8


def test_a_cell_that_the_first_pass_missed_is_passed_over():
    class Sampling(Stream):
        def __iter__(self):
            samples, self.samples = self.samples, [*TRAIN, (X[0], Y[0], np.int64(7))]
            return iter(samples)

    assert detector().fit_dataset(Sampling(TRAIN), Stream(VAL)).get_report()["report"]["n_groups"] == 4


@pytest.mark.parametrize("iterable", [False, True])
def test_only_a_few_batches_are_alive_at_a_time(iterable, monkeypatch):
    monkeypatch.setattr(streams, "_WINDOW_BYTES", 2000)  # four batches
    alive, most = weakref.WeakValueDictionary(), 0

    def collate(samples):
        nonlocal most
        embeddings, labels, groups = map(np.array, zip(*samples, strict=True))
        alive[id(embeddings)] = embeddings
        most = max(most, len(alive))
        return embeddings, labels, groups

    hooks = {stage: {"collate_fn": collate, "batch_size": 10} for stage in ("train", "val")}
    detector(batch_size=10, stage_loader_overrides=hooks).fit_dataset(Stream(TRAIN) if iterable else TRAIN, VAL)
    assert 0 < most <= 6


def test_a_sorted_stream_is_shuffled_or_else_refused(monkeypatch):
    by_group = Stream(sorted(TRAIN, key=lambda sample: sample[2]))
    fitted, mixed = (detector(batch_size=8).fit_dataset(train, VAL) for train in (by_group, Stream(TRAIN)))
    plain, expected = (each.get_report()["report"]["plain"]["avg_acc"] for each in (fitted, mixed))
    assert plain == pytest.approx(expected, abs=0.02)
    monkeypatch.setattr(streams, "_WINDOW_BYTES", 10_000)
    with pytest.raises(DespurError, match="sorted by class or group"):
        detector().fit_dataset(by_group, VAL)


class InWorker(Dataset):
    def __len__(self):
        return len(TRAIN)

    def __getitem__(self, index):
        assert torch.utils.data.get_worker_info()
        return TRAIN[index]


def test_workers_read_the_dataset():
    options = {"n_epochs": 1, "batch_size": 20, "val_fraction": 0.6}
    assert final(detector(num_workers=1, **options).fit_dataset(InWorker())) == final(
        detector(**options).fit_dataset(TRAIN)
    )


def changed(array, index, value, dtype=None):
    array = array.astype(dtype or array.dtype)
    array[index] = value
    return array


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ((X, Y), "group_labels is missing"),
        ((X, Y, changed(G, 5, None, object)), "group of row 5 .* is missing"),
        ((X, Y, changed(G, 700, np.nan, float)), "group of row 700 .* is missing"),
        ((X, Y, changed(G, 5, " ", str)), "group of row 5 .* is missing"),
        ((X, changed(Y, 6, np.nan, float), G), "label of row 6 .* is missing"),
        ((changed(X, (900, 3), np.nan), Y, G), "Row 900 of the embeddings holds NaN"),
        ((changed(X, (0, 0), -np.inf), Y, G), "Row 0 of the embeddings holds NaN or infinity"),
        ((X, Y[:-1], G), "embeddings 1,200, labels 1,199, group_labels 1,200"),
        ((X[:, 0], Y, G), r"must be \[rows, features\]"),
        (([[1, 2], [3]], [0, 1], [0, 1]), "differ in length"),
        ((X.astype(str), Y, G), "real numbers"),
        ((X, np.eye(2)[Y], G), "one value for each row"),
        ((X, X[:, 0], G), "whole numbers or strings"),
        ((X, 0 * Y, G), "at least two classes"),
        ((X[:0], Y[:0], G[:0]), "no training rows"),
        ((X[:2], [0, 1], [0, 1]), "too few"),
    ],
)
def test_bad_arrays_are_explained(arrays, message):
    with pytest.raises(DespurError, match=message):
        detector().fit(*arrays)


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda d: d.fit_dataset(Stream(TRAIN)), "Pass val_dataset"),
        (lambda d: d.fit_dataset([sample[:2] for sample in TRAIN]), "lacks its label or its group"),
        (lambda d: d.fit_dataset([]), "no training rows"),
        (lambda d: d.fit_dataset(TRAIN, []), "no validation rows"),
        (lambda d: d.fit_dataset(TRAIN, [(X[0, :5], 0, 0)]), "has 5 features"),
        (lambda d: d.fit_dataset(TRAIN, data_spec={"n_groups": 3}), "n_groups = 3, but the data has 4"),
        (lambda d: d.fit_dataset(Stream(iter(TRAIN)), VAL), "start it afresh"),
        (lambda d: d.predict(X), "not been fitted"),
        (lambda d: d.fit(X, Y, G).predict(X[:, :5]), "5 features, not 12"),
        (lambda d: d.fit(X, Y, G).predict(X * np.nan), "Row 0"),
        (lambda _: detector(lr=1e6, weight_decay=1).fit(X, Y, G), "Lower the learning rate"),
        (lambda _: detector(n_epochs=0), "n_epochs is 0"),
        (lambda _: detector(val_fraction=1), "val_fraction is 1"),
        (lambda _: detector(stage_loader_overrides={"training": {}}), "keyed by train"),
        (lambda _: detector(device="nowhere").fit(X, Y, G), "device 'nowhere'"),
    ],
)
def test_bad_use_is_explained(action, message):
    with pytest.raises(DespurError, match=message):
        action(detector())
