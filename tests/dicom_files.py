"""DICOM files with made-up patients."""

import numpy as np
from pydicom import Dataset, FileMetaDataset
from pydicom.uid import ExplicitVRLittleEndian, SecondaryCaptureImageStorage, generate_uid

PERSONAL = {"PatientName": "Quixote^Alonso", "PatientBirthDate": "19470929", "ReferringPhysicianName": "Panza^Sancho"}


def save_dicom(path, values, photometric="MONOCHROME2", **header):
    file = Dataset()
    file.file_meta = FileMetaDataset()
    file.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    file.SOPClassUID = SecondaryCaptureImageStorage
    file.set_pixel_data(np.ascontiguousarray(values), photometric, 8 * values.itemsize)
    file.update({"StudyInstanceUID": generate_uid(), **PERSONAL, **header})
    path.parent.mkdir(parents=True, exist_ok=True)
    file.save_as(path, enforce_file_format=True)
    return path
