"""The layout with one folder for each class, inside or around the folders of the splits."""

from collections import Counter
from pathlib import Path

from despur.data.class_names import UNLABELLED, check_class_names
from despur.data.dataset import SPLITS, Dataset, Sample
from despur.data.folders import by_extension, find_images, folder_contents
from despur.data.split_names import split_names, split_word
from despur.errors import DespurError
from despur.names import Spellings, loose, name_to_words, some

_Classes = dict[str, Path]  # the folder of each class, in one split


class NoClassFolders(DespurError):
    """The folder is not sorted by class, so a table may hold its labels."""


def read_class_folders(root: Path) -> Dataset:
    notices: list[str] = []
    parents = _split_folders(root, notices)
    splits = {split: _class_folders(parent, notices) for split, parent in parents.items()}
    classes = splits["train"]
    if len(classes) < 2:
        found = f"only one class folder, {next(iter(classes))!r}" if classes else "no class folders"
        other_way = "".join(
            f", or give {each} if that is the dataset" for each in classes.values() if _subfolders(each)
        )
        raise NoClassFolders(
            f"{parents['train']} has {found}. "
            f"Give a table of labels, or a folder with a subfolder for each of two or more classes{other_way}."
        )
    check_class_names({name: str(folder) for name, folder in classes.items()}, parents["train"])
    if len(splits) == 1:
        splits = _splits_inside(classes, notices) or splits
    labels = {name: label for label, name in enumerate(classes)}
    spellings = Spellings(labels)
    samples: dict[str, list[Sample]] = {split: [] for split in SPLITS}
    others: Counter[str] = Counter()
    for split, folders in splits.items():
        for typed, folder in folders.items():
            own_others: Counter[str] = Counter()
            images, name = find_images(folder, own_others), spellings.find(typed)
            others += own_others
            if not images and split == "train":
                only = f" that despur reads, only {by_extension(own_others)}" if own_others else ""
                raise DespurError(f"{folder} holds no images{only}. Add some, or remove the folder.")
            if name is not None:
                samples[split] += (Sample(path, labels[name]) for path in images)
            elif images:
                raise DespurError(f"{folder} is not a class in {parents['train']}. Add it there, or remove it here.")
    if others:
        notices.append(
            f"Left out {others.total():,} file(s) of kinds that despur does not read: {by_extension(others)}."
        )
    train, val, test = (tuple(samples[split]) for split in SPLITS)
    return Dataset(root, tuple(labels), tuple(map(name_to_words, labels)), train, val, test, notices=tuple(notices))


def _split_folders(root: Path, notices: list[str]) -> dict[str, Path]:
    folders, images = folder_contents(root)
    splits = _named_splits(folders)
    others = [folder for folder in folders if folder not in splits.values()]
    if "train" not in splits:
        for folder in splits.values():
            if loose(folder.name) not in ("valid", "dev") or _subfolders(folder):  # `valid` beside `invalid` is a class
                raise NoClassFolders(
                    f"{root} has {folder.name}/ but no train/. "
                    "Move the training classes into train/, or rename that folder if it is a class."
                )
        return {"train": root}
    if len(splits) == 1 and _is_a_vehicle(splits["train"], others):
        return {"train": root}
    _leave_out(others, images, root, "are not in train, val or test", notices)
    return {split: _unwrapped(folder) for split, folder in splits.items()}


def _named_splits(folders: list[Path]) -> dict[str, Path]:
    # `my_train` and `final_test` are splits if they alone hold the same classes.
    worded = {folder.name: (word, _subfolders(folder)) for folder in folders if (word := split_word(folder.name))}
    sure = [
        name
        for name, (word, inside) in worded.items()
        if any(other.split != word.split and inside & theirs for other, theirs in worded.values())
        and not any(inside & _subfolders(folder) for folder in folders if folder.name not in worded)
    ]
    named = split_names(worded, sure)
    splits = {}
    for split in SPLITS:
        meant = [folder for folder in folders if named.get(folder.name) == split]
        meant = [folder for folder in meant if loose(folder.name) == worded[folder.name][0].keyword] or meant
        if len(meant) > 1:
            raise NoClassFolders(f"{meant[0]} and {meant[1]} are both the {split} split. Keep one of them.")
        if meant:
            splits[split] = meant[0]
    return splits


def _is_a_vehicle(train: Path, others: list[Path]) -> bool:
    """Whether `train/` is a class beside `bus/` and `car/`, rather than a split."""
    inside, with_images = _subfolders(train), [folder for folder in others if find_images(folder)]
    if len(with_images) > 1 and (alike := [folder for folder in with_images if inside & _subfolders(folder)]):
        raise DespurError(
            f"{train} and {alike[0]} hold the same subfolders, so they could be splits or classes. "
            "Call the splits train, val and test, or rename the class."
        )
    return len(with_images) >= (2 if inside else 1)


def _splits_inside(classes: _Classes, notices: list[str]) -> dict[str, _Classes] | None:
    """The layout `cat/train/`, `cat/test/`."""
    contents = {name: folder_contents(folder) for name, folder in classes.items()}
    layouts = {frozenset(folder.name for folder in folders) for folders, _ in contents.values()}
    if not any({"train"} < set(split_names(names).values()) for names in layouts):
        if len(layouts) == 1 and len(shared := sorted(*layouts)) > 1:
            notices.append(
                f"The classes are taken to be {some(classes)}, and not the subfolders that each holds: {some(shared)}."
            )
        return None
    splits: dict[str, _Classes] = {}
    for name, (folders, images) in contents.items():
        own = _named_splits(folders)
        if "train" not in own:
            raise DespurError(f"{classes[name]} has no train/, which other classes have. Split every class alike.")
        others = [folder for folder in folders if folder not in own.values()]
        _leave_out(others, images, classes[name], "are not in train, val or test", notices)
        for split, folder in own.items():
            splits.setdefault(split, {})[name] = folder
    return splits


def _subfolders(folder: Path) -> set[str]:
    """Those that could be classes: one folder beside images is none."""
    folders, images = folder_contents(folder)
    return {loose(each.name) for each in folders} if len(folders) > 1 or not images else set()


def _unwrapped(folder: Path) -> Path:
    """Unpacking an archive often gives `train/train/`."""
    folders, images = folder_contents(folder)
    is_wrapper = len(folders) == 1 and not images and split_word(folders[0].name) and _subfolders(folders[0])
    return folders[0] if is_wrapper else folder


def _class_folders(parent: Path, notices: list[str]) -> _Classes:
    folders, images = folder_contents(parent)
    unlabelled = [folder for folder in folders if loose(folder.name) in UNLABELLED]
    _leave_out(unlabelled, images, parent, "have no class", notices)
    return {folder.name: folder for folder in folders if folder not in unlabelled}


def _leave_out(folders: list[Path], images: list[str], parent: Path, reason: str, notices: list[str]) -> None:
    counts = {folder: len(find_images(folder)) for folder in folders} | {parent: len(images)}
    if places := [f"{count:,} in {folder}" for folder, count in counts.items() if count]:
        notices.append(f"Left out {sum(counts.values()):,} image(s) that {reason}: {some(places, str)}.")
