import pytest
from coop_runs import Runs, make_data


@pytest.fixture(scope="session")
def coop_data(tmp_path_factory):
    return make_data(tmp_path_factory.mktemp("coop_data"))


@pytest.fixture
def run(coop_data, tiny_clip, tmp_path):
    return Runs(coop_data, tiny_clip, tmp_path)


@pytest.fixture(scope="session")
def tiny_network(tmp_path_factory):
    import timm

    folder = tmp_path_factory.mktemp("network")
    timm.models.save_for_hf(timm.create_model("test_resnet"), folder, safe_serialization=True)
    return f"local-dir:{folder}"
