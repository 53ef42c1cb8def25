"""What an image file says of itself, without decoding it."""

from typing import NamedTuple

from PIL import ExifTags, Image, UnidentifiedImageError

from despur.data.decoding import with_pillow
from despur.data.dicom import dicom_header, is_dicom


class Header(NamedTuple):
    width: int
    height: int
    format: str
    mode: str
    compression: float  # the mean step of a JPEG's first quantisation table; 0 for other formats
    camera: str


def read_header(path: str) -> Header:
    if is_dicom(path):
        dicom = dicom_header(path)
        return Header(dicom.width, dicom.height, "DICOM", dicom.mode, 0, "")  # its scanner is a column of the dataset
    try:
        return with_pillow(path, _of_image)
    except UnidentifiedImageError:  # of the files that can be decoded, only a TIFF of doubles or of floats in colour
        from tifffile import TiffFile

        with TiffFile(path) as file:
            page = file.pages.first
            return Header(page.imagewidth, page.imagelength, "TIFF", f"{page.samplesperpixel} × {page.dtype}", 0, "")


def _of_image(image: Image.Image) -> Header:
    table = getattr(image, "quantization", {}).get(0, [0])
    # Asking a PNG for metadata that is not in its header would decode it.
    exif = image.getexif() if image.format != "PNG" or "exif" in image.info else Image.Exif()
    camera = str(exif.get(ExifTags.Base.Model, "")).strip("\0 ")
    return Header(*image.size, image.format or "", image.mode, sum(table) / len(table), camera)
