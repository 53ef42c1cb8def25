import json
from pathlib import Path

import pytest
import torch
from PIL import Image

from despur.data.dataset import Dataset
from despur.errors import DespurError
from despur.shortcuts.pseudo.diffusion import generate_images
from despur.shortcuts.pseudo.diffusion_options import sampling_options
from despur.shortcuts.pseudo.folder import pseudo_images

DATASET = Dataset(Path(), ("001.cow", "002.camel"), ("cow", "camel"), ())
LETTERS = "abcdefghijklmnopqrstuvwxyz"


def tiny_pipeline(with_checker=False):
    import diffusers
    import transformers
    from diffusers.pipelines.stable_diffusion import StableDiffusionSafetyChecker

    tokens = ["<|startoftext|>", "<|endoftext|>", *LETTERS, *(f"{letter}</w>" for letter in LETTERS)]
    vocabulary = {token: number for number, token in enumerate(tokens)}
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    text = {**sizes, "vocab_size": len(tokens), "bos_token_id": 0, "eos_token_id": 1}
    checker = transformers.CLIPConfig(text_config=text, vision_config={**sizes, "image_size": 8, "patch_size": 4})
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return diffusers.StableDiffusionPipeline(
            vae=diffusers.AutoencoderKL(block_out_channels=(8,), norm_num_groups=2),
            text_encoder=transformers.CLIPTextModel(transformers.CLIPTextConfig(**text)),
            tokenizer=transformers.CLIPTokenizer(vocab=vocabulary, merges=[], model_max_length=77),
            unet=diffusers.UNet2DConditionModel(
                sample_size=8,
                block_out_channels=(8,),
                layers_per_block=1,
                down_block_types=("CrossAttnDownBlock2D",),
                up_block_types=("UpBlock2D",),
                cross_attention_dim=8,
                attention_head_dim=2,
                norm_num_groups=2,
            ),
            scheduler=diffusers.DDIMScheduler(steps_offset=1, clip_sample=False),
            safety_checker=StableDiffusionSafetyChecker(checker) if with_checker else None,
            feature_extractor=transformers.CLIPImageProcessor(size={"shortest_edge": 8}, crop_size=8),
            requires_safety_checker=False,
        )


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("diffusion")
    tiny_pipeline().save_pretrained(folder)
    return str(folder)


@pytest.fixture
def calls(monkeypatch):
    """The pipeline's calls. `calls.before` may raise, and `calls.after` may change the images."""
    import functools

    from diffusers import StableDiffusionPipeline

    class Calls(list):
        before = after = staticmethod(lambda _: None)

    seen, real = Calls(), StableDiffusionPipeline.__call__

    @functools.wraps(real)
    def watched(pipeline, **options):
        seen.before(options)
        output = real(pipeline, **options)
        seen.append(options)
        seen.after(output.images)
        return output

    monkeypatch.setattr(StableDiffusionPipeline, "__call__", watched)
    return seen


@pytest.fixture
def generate(encoder, model, tmp_path, monkeypatch):
    # Random weights draw noise, which purification would rightly reject.
    monkeypatch.setattr(
        "despur.shortcuts.pseudo.candidates.purify", lambda _, features, *rest: list(range(len(features)))[:16]
    )

    def run(spurious, name="first", **options):
        monkeypatch.setenv("DESPUR_CACHE", str(tmp_path / f"{name}-cache"))
        generate_images(encoder, DATASET, spurious, tmp_path / name, **{"model": model, "steps": 2, **options})
        return {
            (owner, attribute): [Path(path).read_bytes() for path in pseudo_images(tmp_path / name, owner, attribute)]
            for owner, attributes in spurious.items()
            for attribute in attributes
        }

    return run


def test_a_shared_attribute_is_drawn_once_from_five_prompts_against_both_classes(generate, calls):
    images = generate({"001.cow": ["grass"], "002.camel": ["Grass", "sand"]})
    assert images["001.cow", "grass"] == images["002.camel", "Grass"]
    assert [len(set(files)) for files in images.values()] == [16, 16, 16]
    drawn = [pair for call in calls for pair in zip(call["prompt"], call["negative_prompt"], strict=True)]
    assert (len(calls), len(drawn), len(set(drawn))) == (10, 50, 10)
    assert {(("grass" in prompt), negative) for prompt, negative in drawn} == {(True, "cow, camel"), (False, "camel")}


def test_a_stopped_job_resumes_to_the_same_images_and_another_seed_gives_others(generate, calls):
    spurious = {"001.cow": ["grass"]}
    whole = generate(spurious, "whole")
    assert not set(whole["001.cow", "grass"]) & set(generate(spurious, "other", seed=1)["001.cow", "grass"])

    def interrupt(options):
        if len(calls) == 2:
            raise KeyboardInterrupt

    calls.clear()
    calls.before = interrupt
    with pytest.raises(KeyboardInterrupt):
        generate(spurious)
    del calls.before
    assert generate(spurious) == whole
    assert generate(spurious, model="not loaded, since nothing is missing") == whole
    assert len(calls) == 5


def test_a_batch_that_does_not_fit_is_halved(generate, calls):
    def small_device(options):
        if len(options["prompt"]) > 2:
            raise torch.OutOfMemoryError

    calls.before = small_device
    assert len(generate({"001.cow": ["grass"]})["001.cow", "grass"]) == 16
    assert sum(len(call["prompt"]) for call in calls) == 25


def test_images_that_the_safety_checker_blanks_are_dropped(generate, calls, tmp_path, capsys):
    pipeline = tiny_pipeline(with_checker=True)
    pipeline.safety_checker.concept_embeds_weights.data.fill_(-2)  # below any cosine, so every image is flagged
    pipeline.save_pretrained(tmp_path / "strict")
    assert generate({"001.cow": ["grass"]}, model=str(tmp_path / "strict")) == {("001.cow", "grass"): []}
    assert "Dropped 25 blank" in capsys.readouterr().err

    def blank_three(images):
        images[:3] = [Image.new("RGB", (8, 8))] * 3

    calls.after = blank_three
    assert len(generate({"001.cow": ["grass"]})["001.cow", "grass"]) == 10


def test_odd_attributes_stay_in_their_own_folders(generate, tmp_path):
    images = generate({"001.cow": ["../x", "a/b", "grass " * 83 + "on", "grass " * 83 + "up"]})
    assert len({files[0] for files in images.values()}) >= 3  # the text encoder reads only the start of the long ones
    assert [len(files) for files in images.values()] == [16] * 4
    assert {path.parent.parent for path in (tmp_path / "first").rglob("*.jpg")} == {tmp_path / "first" / "001.cow"}
    assert len(list((tmp_path / "first" / "001.cow").iterdir())) == 4


def test_with_real_purification_no_more_than_sixteen_are_kept(encoder, model, tmp_path, capsys):
    generate_images(encoder, DATASET, {"001.cow": ["grass"]}, tmp_path, model, steps=2)
    kept = pseudo_images(tmp_path, "001.cow", "grass")
    assert 0 < len(kept) <= 16 or "none of 25 candidates" in capsys.readouterr().err


def test_a_folder_that_is_no_pipeline_is_named(generate, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({}))
    with pytest.raises(DespurError, match="does not load as a text-to-image pipeline"):
        generate({"001.cow": ["grass"]}, model=str(tmp_path))


def tiny_flux(guidance_embeds):
    import diffusers
    import transformers

    parts = tiny_pipeline()
    t5 = transformers.T5Config(vocab_size=60, d_model=8, d_kv=4, d_ff=8, num_layers=1, num_heads=2)
    return diffusers.FluxPipeline(
        scheduler=diffusers.FlowMatchEulerDiscreteScheduler(),
        vae=diffusers.AutoencoderKL(block_out_channels=(4,), norm_num_groups=2, latent_channels=1, shift_factor=0.0),
        text_encoder=parts.text_encoder,
        tokenizer=parts.tokenizer,
        text_encoder_2=transformers.T5EncoderModel(t5),
        tokenizer_2=parts.tokenizer,
        transformer=diffusers.FluxTransformer2DModel(
            in_channels=4,
            num_layers=1,
            num_single_layers=1,
            attention_head_dim=8,
            num_attention_heads=1,
            joint_attention_dim=8,
            pooled_projection_dim=8,
            guidance_embeds=guidance_embeds,
            axes_dims_rope=(2, 2, 4),
        ),
    )


def with_scheduler(name, **config):
    import diffusers

    pipeline = tiny_pipeline()
    pipeline.scheduler = getattr(diffusers, name)(**config)
    return pipeline


FEW = {"num_inference_steps": 4, "guidance_scale": 0}
USUAL = {"num_inference_steps": 25, "negative_prompt": ["cow"]}
KINDS = {
    "turbo-fans/base": (tiny_pipeline, USUAL),
    "stabilityai/sd-turbo": (tiny_pipeline, FEW),
    "renamed": (lambda: with_scheduler("EulerAncestralDiscreteScheduler", timestep_spacing="trailing"), FEW),
    "consistency": (lambda: with_scheduler("LCMScheduler"), FEW),
    "flux-dev": (lambda: tiny_flux(True), {"num_inference_steps": 25}),
    "flux-fast": (lambda: tiny_flux(False), FEW | {"true_cfg_scale": 1, "max_sequence_length": 256}),
}


@pytest.mark.parametrize("name", KINDS)
def test_each_kind_of_model_gets_the_arguments_that_its_makers_ask_for(name):
    build, expected = KINDS[name]
    pipeline = build()
    options = sampling_options(pipeline, name, ["cow"])
    assert options == expected
    assert len(pipeline(prompt=["grass"], height=8, width=8, **options | {"num_inference_steps": 1}).images) == 1


def test_a_few_step_model_draws_without_guidance(generate, calls, tmp_path):
    tiny_pipeline().save_pretrained(tmp_path / "sd-turbo")
    assert generate({"001.cow": ["grass"]}, model=str(tmp_path / "sd-turbo"), steps=None)["001.cow", "grass"]
    assert {name: calls[0][name] for name in calls[0].keys() - {"prompt", "generator"}} == FEW
