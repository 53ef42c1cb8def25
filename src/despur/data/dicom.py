"""DICOM files: their pixels as a viewer shows them, and the few header fields that despur uses."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from despur.errors import DespurError
from despur.extras import import_extra
from despur.limits import check_pixels

DICOM_SUFFIXES = (".dcm", ".dicom")
_PREAMBLE_BYTES = 128
_FAR = 1e12  # beyond any window


class DicomHeader(NamedTuple):
    width: int
    height: int
    mode: str
    scanner: str
    site: str
    patient: str
    study: str


def is_dicom(path: str | Path) -> bool:
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123 - a Path for each of a million files is slow
        return file.read(_PREAMBLE_BYTES + 4)[_PREAMBLE_BYTES:] == b"DICM" or str(path).lower().endswith(DICOM_SUFFIXES)


def is_named_dicom(path: str) -> bool:
    """Scanners name their files `IM0001`, `1.2.840.5` or `slice.IMA`; only such names are worth opening."""
    stem, suffix = os.path.splitext(path.lower())  # noqa: PTH122
    if suffix in ("", ".ima") or suffix[1:].isdigit():
        with suppress(OSError):
            return not stem.endswith("dicomdir") and Path(path).is_file() and is_dicom(path)
    return suffix in DICOM_SUFFIXES


def dicom_header(path: str | Path) -> DicomHeader:
    file = _read(path, stop_before_pixels=True)

    def text(*keywords: str) -> str:
        return " ".join(" ".join(str(file.get(keyword) or "") for keyword in keywords).split())

    return DicomHeader(
        file.Columns,
        file.Rows,
        text("PhotometricInterpretation"),
        text("Manufacturer", "ManufacturerModelName"),
        text("InstitutionName"),
        text("PatientID"),
        text("StudyInstanceUID"),
    )


def dicom_values(path: str | Path) -> tuple[NDArray, bool]:
    """The first frame, and whether its low values are white. It is uint8 if the file says how to show it."""
    file = _read(path)
    from pydicom.pixels import apply_color_lut, apply_modality_lut, pixel_array

    if "Rows" not in file:
        raise DespurError(f"{path} is damaged, or a DICOM file without an image. Replace or remove it.")
    check_pixels(file.Rows * file.Columns, path)
    try:
        values = pixel_array(file, index=0)
    except RuntimeError, NotImplementedError:
        raise DespurError(
            f"{path} is damaged, or no decoder is installed for {file.file_meta.TransferSyntaxUID.name}. "
            "Run: pip install pylibjpeg pylibjpeg-libjpeg pylibjpeg-openjpeg"
        ) from None
    if file.PhotometricInterpretation == "PALETTE COLOR":
        values = apply_color_lut(values, file)[..., :3]
        return (values >> 8 if values.max() > 255 else values).astype(np.uint8), False
    if values.ndim == 2:
        values = values.astype(np.uint16) if file.BitsAllocated < 8 else values  # a mask, whose 1 is white
        values = _windowed(apply_modality_lut(values, file), file)
    return values, file.PhotometricInterpretation == "MONOCHROME1"


def _read(path: str | Path, stop_before_pixels: bool = False) -> Any:
    pydicom = import_extra("pydicom")
    file = pydicom.dcmread(path, stop_before_pixels=stop_before_pixels, force=True)
    if "TransferSyntaxUID" not in file.file_meta:  # old files have no preamble, and the standard's default encoding
        file.file_meta.TransferSyntaxUID = pydicom.uid.ImplicitVRLittleEndian
    return file


def _windowed(values: NDArray, file: Any) -> NDArray:
    from pydicom.pixels import apply_voi_lut

    try:
        if file.get("VOILUTSequence"):
            shown = apply_voi_lut(values.round().astype(np.int64), file)
            black, white = 0, 2 ** file.VOILUTSequence[0].LUTDescriptor[2] - 1
        elif file.get("WindowCenter") is not None and file.get("WindowWidth"):
            with np.errstate(over="ignore"):
                shown, (black, white) = (apply_voi_lut(each, file) for each in (values, np.array([-_FAR, _FAR])))
        else:
            return values
    except ValueError:  # a window that the standard forbids
        return values
    return (255.0 * (shown - black) / (white - black)).clip(0, 255).round().astype(np.uint8)
