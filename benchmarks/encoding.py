"""From JPEG files to features, against the machine's matrix-product limit.

python benchmarks/encoding.py FOLDER_OF_JPEGS [BACKBONE] [--alone] [--cpu-time] [--compile] [--onnx]
"""

import argparse
import tempfile
import time

import torch
from PIL import Image
from plain_coop import seconds

from despur.backbone.clip import load_backbone
from despur.backbone.encoder import CENTRE, Encoder
from despur.backbone.hardware import choose_device
from despur.backbone.linear import FrozenLinear
from despur.data.folders import find_images

ON_CPU = choose_device().type == "cpu"
BATCH_SIZE = 4 if ON_CPU else 256  # for a tower that is called directly: the best there
PASSES = 1 if ON_CPU else 64  # over the files, to keep a GPU busy for a while


def flops_per_image(visual):
    """Of the whole tower, as open_clip computes it."""
    tokens, width = visual.positional_embedding.shape
    block = 24 * tokens * width**2 + 4 * tokens**2 * width
    return len(visual.transformer.resblocks) * block + 2 * (tokens - 1) * visual.conv1.weight.numel()


def product_rate(backbone, clock, size=3072 if ON_CPU else 8192):
    """The best of torch's own product and a pre-packed one."""
    matrix = torch.randn(size, size).to(backbone.device, backbone.dtype)
    packed = FrozenLinear(matrix, matrix[0], backbone.device, backbone.dtype)
    return 2 * size**3 / min(seconds(lambda p=p: p(matrix)[0, 0].item(), 10, clock) for p in (packed, matrix.matmul))


def onnx_tower(visual):
    """In fp32, for batches of `BATCH_SIZE`."""
    import onnxruntime

    with tempfile.TemporaryDirectory() as folder:
        path, example = f"{folder}/tower.onnx", torch.zeros(BATCH_SIZE, 3, *visual.image_size)
        torch.onnx.export(visual, (example,), path, input_names=["pixels"], verbose=False)
        session = onnxruntime.InferenceSession(path)
    return lambda pixels: torch.from_numpy(session.run(None, {"pixels": pixels.float().cpu().numpy()})[0])


@torch.no_grad()
def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("backbone", nargs="?", default="ViT-B/16")
    parser.add_argument("--alone", action="store_true", help="time despur only")
    parser.add_argument("--cpu-time", action="store_true", help="on one thread, by CPU time: for a busy machine")
    parser.add_argument("--compile", action="store_true", help="also time open_clip under torch.compile")
    parser.add_argument("--onnx", action="store_true", help="also time ONNX Runtime; needs onnxruntime and onnxscript")
    args = parser.parse_args()
    if args.cpu_time:
        torch.set_num_threads(1)
    clock = time.process_time if args.cpu_time else time.perf_counter
    backbone, paths = load_backbone(args.backbone), find_images(args.folder)[:64]
    encoder, rate = Encoder(backbone), product_rate(backbone, clock)
    limit = rate / flops_per_image(backbone.model.visual)
    print(f"Matrix product in {backbone.dtype}: {rate / 1e9:.0f} GFLOP/s, a limit of {limit:.1f} images/s")

    def show(name, encode, files):
        speed = len(files) / seconds(lambda: encode(files), 2, clock)
        print(f"| {name} | {speed:.1f} | {speed / limit:.0%} |", flush=True)

    def ours(files):
        return list(encoder.encode([(path, CENTRE) for path in files]))

    def plain(tower):
        def encode(files):
            for start in range(0, len(files), BATCH_SIZE):
                pixels = torch.stack([backbone.pixels(Image.open(path)) for path in files[start : start + BATCH_SIZE]])
                tower(pixels.to(backbone.device, backbone.dtype)).cpu()

        return encode

    show("despur", ours, paths * PASSES)
    if not ON_CPU:
        tower, pixels = backbone.image_encoder(), encoder.pixels([(paths[0], CENTRE)] * BATCH_SIZE).to(backbone.device)
        show(
            "despur's tower, without decoding",
            lambda files: [tower(pixels) for _ in files[::BATCH_SIZE]],
            paths * PASSES,
        )
    stock = load_backbone(args.backbone).model.visual.to(backbone.device, backbone.dtype)
    if not args.alone:
        show("open_clip, same precision", plain(stock), paths * min(PASSES, 8))
    if args.compile:
        with torch._inductor.config.patch(freezing=True):
            show("open_clip under torch.compile", plain(torch.compile(stock)), paths)
    if args.onnx:
        show("open_clip in ONNX Runtime", plain(onnx_tower(load_backbone(args.backbone).model.visual)), paths)
    with tempfile.TemporaryDirectory() as folder:
        for number, path in enumerate(paths[:24]):
            large = Image.open(path).convert("RGB").resize((4000, 3000))
            Image.blend(large, Image.effect_noise(large.size, 60).convert("RGB"), 0.06).save(
                f"{folder}/{number}.jpg", quality=92
            )
        show("despur, 12-megapixel photos", ours, find_images(folder) * PASSES)
        if not args.alone:
            show("open_clip, 12-megapixel photos", plain(stock), find_images(folder)[:8])


if __name__ == "__main__":
    main()
