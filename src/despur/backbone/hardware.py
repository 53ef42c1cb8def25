"""Choosing the device and the precision that it computes fast."""

import os

import torch

from despur.errors import DespurError

PRECISIONS = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def choose_device(name: str | torch.device | None = None) -> torch.device:
    if name is not None:
        try:
            return torch.empty(0, device=name).device
        except RuntimeError, AssertionError:
            raise DespurError(f"The device '{name}' is not available here. Use cpu, or leave it out.") from None
    if torch.cuda.is_available():
        return torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0")) % torch.cuda.device_count())
    return torch.device("mps" if torch.backends.mps.is_available() else "cpu")


def choose_dtype(device: torch.device, precision: str = "auto") -> torch.dtype:
    if precision in PRECISIONS:
        return PRECISIONS[precision]
    if precision != "auto":
        raise DespurError(f"Unknown precision '{precision}'. Use auto, {', '.join(PRECISIONS)}.")
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    if device.type == "mps":
        return torch.float16
    # Emulated bf16 is slower than fp32.
    return torch.bfloat16 if torch.cpu.get_capabilities().get("avx512_bf16") else torch.float32
