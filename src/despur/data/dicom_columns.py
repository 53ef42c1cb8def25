"""What a dataset takes from its DICOM headers."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from despur.data.dataset import Dataset, Sample
from despur.data.dicom import DicomHeader, dicom_header, is_named_dicom
from despur.extras import import_extra
from despur.terminal import progress


def with_dicom_headers(dataset: Dataset) -> Dataset:
    """The scanner and the site become columns, and the patient the subject unless a table names subjects."""
    samples = dataset.samples
    paths = [sample.path for sample in samples if is_named_dicom(sample.path)]
    if not paths:
        return dataset
    import_extra("pydicom")
    headers = {}
    with progress("Reading DICOM headers", len(paths)) as advance:
        for path in paths:
            with suppress(Exception):  # a damaged file, which decoding reports
                headers[path] = dicom_header(path)
            advance(1)
    fields = [field for field in ("scanner", "site") if any(getattr(header, field) for header in headers.values())]
    subjects = {} if any(sample.subject for sample in samples) else _subjects(samples, headers)

    def extended(sample: Sample) -> Sample:
        cells = (getattr(headers.get(sample.path), field, "") for field in fields)
        return replace(sample, columns=(*sample.columns, *cells), subject=subjects.get(sample.path, sample.subject))

    taken = {heading.casefold() for heading in dataset.columns}
    columns = (*dataset.columns, *(f"DICOM {field}" if field in taken else field for field in fields))
    train, val, test = (tuple(map(extended, split)) for split in dataset.splits.values())
    return replace(dataset, train=train, val=val, test=test, columns=columns)


def _subjects(samples: Sequence[Sample], headers: dict[str, DicomHeader]) -> dict[str, str]:
    """Patients are numbered, since even a hash of a short id can be undone by trying them all."""
    sizes = Counter(sample.label for sample in samples if sample.path in headers)
    owners: dict[str, str] = {}
    for field in ("study", "patient"):
        ids = {path: getattr(header, field) for path, header in headers.items()}
        shares = Counter((ids[sample.path], sample.label) for sample in samples if sample.path in ids)
        # Anonymisers give every file one id. A real patient does not hold most of several classes.
        classes_held = Counter(each for (each, label), count in shares.items() if 2 * count > sizes[label])
        owners |= {path: f"{field} {each}" for path, each in ids.items() if each and classes_held[each] < 2}
    numbers = {owner: number for number, owner in enumerate(dict.fromkeys(owners.values()), 1)}
    return {path: f"patient {numbers[owner]}" for path, owner in owners.items()}
