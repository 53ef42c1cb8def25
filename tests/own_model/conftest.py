import pytest
from spots import draw_spots


@pytest.fixture(scope="session")
def biased(tmp_path_factory):
    """Training images of which 90% have their class's usual rim, and test images of which half do."""
    return draw_spots(tmp_path_factory.mktemp("biased"), {"train": (90, 10), "test": (20, 20)})


@pytest.fixture(scope="session")
def options(tiny_clip):
    return {"backbone": str(tiny_clip), "precision": "fp32"}
