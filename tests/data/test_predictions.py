import pytest
from image_trees import save_images

from despur.data.load import load_dataset
from despur.data.predictions import read_predictions
from despur.errors import DespurError


@pytest.fixture
def read(tmp_path):
    dataset = load_dataset(save_images(tmp_path / "data", "cat/a.png", "dog/b.png"))

    def read(text, name="p.csv"):
        (tmp_path / name).write_text(text)
        return read_predictions(tmp_path / name, dataset)

    return read


@pytest.mark.parametrize(
    "text",
    [
        "path,label,output\na.png,cat,cat\nb.png,dog,cat",
        "path,label,pred,output\na.png,cat,cat,0.9\nb.png,dog,cat,0.6",
        "path,label,truth\na.png,cat,cat\nb.png,cat,dog",
        "path,label,correct\na.png,cat,1\nb.png,cat,0",
        "image_id,y_true,y_pred\na,0,0\nb,1,0",
    ],
)
def test_the_answer_is_told_from_the_true_class(read, text):
    assert read(text).answers == ["cat", "cat"]


@pytest.mark.parametrize(
    "text",
    [
        "path,label,resnet\na.png,cat,cat\nb.png,dog,cat",
        "path,label,resnet\na.png,0,0\nb.png,1,0",
        "path,label,score\na.png,cat,0.1\nb.png,dog,0.2",
        "path,label,resnet\na.png,dog,cat\nb.png,dog,cat",
        "path,pred,predicted\na.png,cat,dog\nb.png,cat,dog",
    ],
)
def test_two_columns_that_could_be_the_answer(read, text):
    with pytest.raises(DespurError, match="could be the answer"):
        read(text)


def test_answers_that_may_be_the_true_labels_are_pointed_out(read):
    assert "is the image's true class" in read("path,label\na.png,cat\nb.png,dog").notices[0]


def test_json_lines(read):
    assert read('{"file_name": "b.png", "prediction": "cat"}', "p.jsonl").answers == ["cat"]
