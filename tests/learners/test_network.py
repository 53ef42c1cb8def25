import pytest
import timm
import torch
from learner_tasks import dataset_of
from PIL import Image

from despur.backbone.views import Centre
from despur.errors import DespurError
from despur.learners.base import Task
from despur.learners.network import Network, is_network
from despur.learners.objective import Objective
from despur.training.batches import Batches
from despur.training.loop import fit
from despur.training.optimiser import Optimiser
from despur.training.schedule import OptimSettings


def load_network(name, classes, size=224, dtype=torch.float32):
    task = Task(dataset_of(*"abcde"[:classes]), lambda: 1 / 0, torch.device("cpu"), dtype)  # it needs no CLIP
    return Network(task, Network.Settings(name=name, size=size)).train()


def save_random(architecture, folder):
    torch.manual_seed(0)
    timm.models.save_for_hf(timm.create_model(architecture), folder, safe_serialization=True)
    return f"local-dir:{folder}"


def test_the_whole_network_learns_and_a_new_one_starts_the_same(tmp_path):
    name = save_random("test_resnet", tmp_path)
    paths = [str(tmp_path / f"{index}.png") for index in range(16)]
    labels = torch.arange(16) % 2
    for index, path in enumerate(paths):
        Image.new("RGB", (50, 40), (200 * (index % 2), 10 * index, 90)).save(path)
    network = load_network(name, 2, 32)
    initial = {key: value.clone() for key, value in network.state_dict().items()}

    batches = Batches(network.inputs([[(path, Centre())] for path in paths], 20), labels, 8)
    fit(Objective(network), batches, Optimiser(network, OptimSettings(name="adamw", lr=1e-3, max_epoch=20)), log=str)

    assert torch.equal(network(network.pixels([(path, Centre()) for path in paths])).argmax(1), labels)
    assert not any(torch.equal(value, initial[key]) for key, value in network.named_parameters())
    assert all(torch.equal(value, initial[key]) for key, value in network.named_buffers())
    torch.testing.assert_close(load_network(name, 2, 32).state_dict(), initial)


@pytest.mark.parametrize(("architecture", "size"), [("test_vit", 160), ("mobilenetv3_small_050", 32)])
def test_other_architectures_give_fp32_logits(tmp_path, architecture, size):
    network = load_network(save_random(architecture, tmp_path), 5, size, torch.bfloat16)
    logits = network(torch.zeros(2, 3, size, size))
    assert (logits.shape, logits.dtype) == ((2, 5), torch.float32)


def test_names_and_sizes_are_checked(tmp_path):
    assert [is_network(name) for name in ("resnet50", "resnet50.a1_in1k", "RN50", "ViT-B/16")] == [1, 1, 0, 0]
    with pytest.raises(DespurError, match="'resnet51' did not load"):
        load_network("resnet51", 2)
    with pytest.raises(DespurError, match="Set the size to 160"):
        load_network(save_random("test_vit", tmp_path), 2, 100)  # not a whole number of patches
