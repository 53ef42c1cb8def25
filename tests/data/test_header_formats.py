import numpy as np
import pillow_heif
import pytest
import tifffile
from dicom_files import save_dicom
from image_trees import texture
from PIL import ExifTags, Image

from despur.data.headers import read_header


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP", "HEIF"])
def test_size_format_and_camera(tmp_path, monkeypatch, kind):
    exif, image = Image.Exif(), texture(0, (64, 48))
    exif[ExifTags.Base.Model] = "Box Brownie"
    (pillow_heif.from_pillow(image) if kind == "HEIF" else image).save(tmp_path / f"a.{kind}", exif=exif.tobytes())
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)  # as for a photo past Pillow's guard
    header = read_header(str(tmp_path / f"a.{kind}"))
    assert (*header[:4], header.camera) == (64, 48, kind, "RGB", "Box Brownie")


def test_formats_that_pillow_does_not_read(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.zeros((4, 6, 3), np.float32), photometric="rgb")
    save_dicom(tmp_path / "IM1", np.zeros((4, 6), np.uint16))
    assert read_header(str(tmp_path / "a.tif")) == (6, 4, "TIFF", "3 × float32", 0, "")
    assert read_header(str(tmp_path / "IM1")) == (6, 4, "DICOM", "MONOCHROME2", 0, "")
