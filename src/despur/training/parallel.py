"""Sharing a batch among processes so that they compute what one process would.

Each process encodes its share of the rows. All then gather the rows and take the same loss on the whole batch, which
keeps losses that are not means over images (SAS, GroupDRO) exact. With one process, everything here does nothing.
"""

import atexit
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

import torch
from torch import Tensor, distributed, nn

# The others wait while the main process fits or asks a vision-language model. torch would give up within half an hour.
_PATIENCE = timedelta(days=7)


@contextmanager
def process_group(use_cuda: bool = True) -> Iterator[None]:
    """Join the processes that `accelerate launch` or `torchrun` started, spread over the GPUs if there are any."""
    if int(os.environ.get("WORLD_SIZE", "1")) > 1 and not distributed.is_initialized():
        from accelerate import PartialState

        gpus = torch.cuda.device_count() if use_cuda and torch.cuda.is_available() else 0
        has_own_gpu = int(os.environ.get("LOCAL_WORLD_SIZE") or 1) <= gpus  # NCCL refuses to share one
        state = PartialState(cpu=not gpus, backend="cpu:gloo,cuda:nccl" if has_own_gpu else "gloo", timeout=_PATIENCE)
        # The group lasts as long as the program, since it cannot be joined a second time.
        atexit.register(state.destroy_process_group)
    yield
    # A process that exits straight after an exchange can abort, while gloo's thread still holds the tensors.
    wait_for_all()


def process_count() -> int:
    return distributed.get_world_size() if distributed.is_initialized() else 1


def is_main() -> bool:
    return process_count() == 1 or distributed.get_rank() == 0


def wait_for_all() -> None:
    if process_count() > 1:
        distributed.barrier()


def from_main[Value](value: Value) -> Value:
    """The main process's value, in every process."""
    values = [value]
    if process_count() > 1:
        distributed.broadcast_object_list(values)
    return values[0]


def my_share(rows: Tensor) -> Tensor:
    """This process's run of `rows`. Shares are of one length: the last row repeats to fill them."""
    if process_count() == 1:
        return rows
    length = math.ceil(len(rows) / process_count())
    return rows[(torch.arange(length) + length * distributed.get_rank()).clamp(max=len(rows) - 1)]


def gather_rows(share: Tensor, total: int) -> Tensor:
    """The `total` rows of which each process holds `my_share`."""
    if process_count() == 1:
        return share
    shares = [torch.empty_like(share, memory_format=torch.contiguous_format) for _ in range(process_count())]
    distributed.all_gather(shares, share.detach().contiguous())
    if share.requires_grad:
        # Gradients are averaged over processes afterwards, and only this one has these rows'.
        own = shares[distributed.get_rank()] = share.clone()
        own.register_hook(lambda gradient: gradient * process_count())
    return torch.cat(shares)[:total]


def data_parallel(module: nn.Module) -> nn.Module:
    """`module` with its gradients averaged over the processes."""
    if process_count() == 1:
        return module
    if next(module.parameters()).is_cuda:  # torch pools batch statistics on GPUs only
        from timm.layers import convert_sync_batchnorm  # torch's own would drop timm's fused activations

        module = convert_sync_batchnorm(module)
    return nn.parallel.DistributedDataParallel(module, forward_sync_buffers=False)


def copy_buffers_from_main(module: nn.Module) -> None:
    """Give every process the running statistics that the main one saves."""
    if process_count() > 1:
        saved = module.state_dict()
        for name, buffer in module.named_buffers():
            if name in saved:
                distributed.broadcast(buffer, 0)
