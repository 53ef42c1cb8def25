import sys

import numpy as np
import pytest
from dicom_files import save_dicom
from image_trees import texture
from pydicom import Dataset

from despur.data.images import open_image
from despur.data.load import load_dataset
from despur.errors import DespurError

CT = {"RescaleSlope": 2, "RescaleIntercept": -1000}
STORED = np.uint16([[0, 420, 470, 520, 620, 2000]])  # -1000, -160, -60, 40, 240 and 3000 Hounsfield units


def greys(path):
    return np.asarray(open_image(path))[0, :, 0].tolist()


@pytest.mark.parametrize(
    ("photometric", "window", "expected"),
    [
        ("MONOCHROME2", {"WindowCenter": 40, "WindowWidth": 400}, [0, 0, 64, 128, 255, 255]),
        ("MONOCHROME2", {"WindowCenter": [40, -600], "WindowWidth": [400, 1500]}, [0, 0, 64, 128, 255, 255]),
        ("MONOCHROME1", {"WindowCenter": 40, "WindowWidth": 400}, [255, 255, 191, 127, 0, 0]),
        (
            "MONOCHROME2",
            {"WindowCenter": 0, "WindowWidth": 400, "VOILUTFunction": "SIGMOID"},
            [0, 43, 90, 153, 234, 255],
        ),
    ],
)
def test_the_window_applies_to_rescaled_values(tmp_path, photometric, window, expected):
    assert greys(save_dicom(tmp_path / "a.dcm", STORED, photometric, **CT, **window)) == expected


def test_a_look_up_table_stands_for_the_window(tmp_path):
    table = Dataset()
    table.add_new("LUTDescriptor", "US", [3, 10, 12])
    table.add_new("LUTData", "US", [0, 819, 4095])
    path = save_dicom(tmp_path / "a.dcm", np.uint16([[0, 10, 11, 12, 99]]), VOILUTSequence=[table])
    assert greys(path) == [0, 0, 51, 255, 255]


def test_files_without_a_window_share_the_sets_scale_after_rescaling(tmp_path):
    save_dicom(tmp_path / "a/1.dcm", np.uint16([[0, 1000, 2000, 4000]]), WindowCenter=0, WindowWidth=0)
    save_dicom(tmp_path / "a/2.dcm", np.uint16([[0, 250, 500, 750]]), RescaleSlope=2, RescaleIntercept=0)
    save_dicom(tmp_path / "b/3.dcm", np.uint16([[0, 1000, 3000, 4000]]), "MONOCHROME1")
    shown = [greys(sample.path) for sample in load_dataset(tmp_path).train]
    assert shown == [[0, 62, 125, 249], [0, 31, 62, 93], [255, 193, 68, 6]]


def test_the_first_frame_of_a_colour_clip(tmp_path):
    frames = np.stack([texture(seed) for seed in range(2)])
    assert np.array_equal(open_image(save_dicom(tmp_path / "a.dcm", frames, "RGB")), frames[0])


def scans(root, name="{}.dcm", **header):
    for n in range(8):
        own = {"PatientID": f"MRN-77{n // 2}", "Manufacturer": "Acme", "ManufacturerModelName": f"X{n % 2}"}
        save_dicom(root / "ab"[n // 4] / name.format(n), STORED + n, InstitutionName="North", **own | header)
    return root


@pytest.mark.parametrize("name", ["{}.dcm", "IM000{}", "1.2.840.{}", "{}.IMA"])
def test_scanner_and_site_are_columns_and_the_patient_is_a_nameless_subject(tmp_path, name):
    dataset = load_dataset(scans(tmp_path, name))
    assert dataset.columns == ("scanner", "site")
    assert [sample.columns for sample in dataset.train] == [("Acme X0", "North"), ("Acme X1", "North")] * 4
    assert [sample.subject for sample in dataset.train] == [f"patient {1 + n // 2}" for n in range(8)]


@pytest.mark.parametrize("patient", ["", "Anonymous"])
def test_without_a_real_patient_id_the_study_is_the_subject(tmp_path, patient):
    assert len({sample.subject for sample in load_dataset(scans(tmp_path, PatientID=patient)).train}) == 8


def test_a_tables_own_columns_and_subjects_are_kept(tmp_path):
    rows = [f"{'ab'[n // 4]}/{n}.dcm,{'ab'[n // 4]},arm,m{n}" for n in range(8)]
    (scans(tmp_path) / "data.csv").write_text("\n".join(["path,label,site,mouse", *rows]))
    dataset = load_dataset(tmp_path / "data.csv", subject="mouse")
    assert dataset.columns == ("site", "scanner", "DICOM site")
    assert (dataset.train[1].columns, dataset.train[1].subject) == (("arm", "Acme X1", "North"), "m1")


@pytest.mark.parametrize("kept", [0, 100, 400, -4])
def test_a_damaged_file_is_named_in_one_line(tmp_path, kept):
    path = save_dicom(tmp_path / "a.dcm", STORED)
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(DespurError, match=r"^[^\n]*a\.dcm [^\n]*remove it\.$"):
        open_image(path)


def test_the_missing_extra_is_named(tmp_path, monkeypatch):
    scans(tmp_path)
    monkeypatch.setitem(sys.modules, "pydicom", None)
    with pytest.raises(DespurError, match=r"pydicom package is not installed.*\[pydicom\]"):
        load_dataset(tmp_path)
