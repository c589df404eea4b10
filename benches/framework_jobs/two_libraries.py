"""A CuPy sort and a PyTorch training step take turns, on a roomy card and on a nearly full one."""

import contextlib
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
import weir

from .allocators import DEFAULT, EXPANDABLE, USUAL, WEIR, Allocator, seconds_each
from .tables import Table
from .workers import Case, Options, Run, Workers

ALLOCATORS = USUAL
# Enough for either library's peak, but not for both.
FULL_CARD_BYTES = 12_000 << 20
KEYS = 1 << 29
TOKENS = 1024
VOCABULARY = 32_000
TURNS = 4

SEPARATE = "separate pools"
EMPTIED = "both emptied each turn"
SHARED = "CuPy allocating from it"


def language_model() -> Any:
    from transformers import LlamaConfig, LlamaForCausalLM

    shape = LlamaConfig(
        vocab_size=VOCABULARY,
        hidden_size=1024,
        intermediate_size=2816,
        num_hidden_layers=8,
        num_attention_heads=8,
        use_cache=False,
    )
    with torch.device("cuda"):
        return LlamaForCausalLM(shape)


@contextlib.contextmanager
def cupy_on(allocator: Allocator, way: str, free_bytes: int | None) -> Iterator[Any]:
    """Gives CuPy its allocator, and takes all of the card but `free_bytes`."""
    import cupy

    def from_torch(size: int) -> Any:
        owner = torch.empty(size, dtype=torch.uint8, device="cuda")
        memory = cupy.cuda.UnownedMemory(owner.data_ptr(), size, owner, 0)
        return cupy.cuda.MemoryPointer(memory, 0)

    pool = cupy.get_default_memory_pool()
    if allocator.is_weir:
        weir.cupy.install()
    else:
        cupy.cuda.set_allocator(from_torch if way == SHARED else pool.malloc)
    with contextlib.ExitStack() as afterwards:
        afterwards.callback(pool.free_all_blocks)
        if free_bytes is not None:
            ballast = cupy.cuda.runtime.malloc(torch.cuda.mem_get_info()[0] - free_bytes)
            afterwards.callback(cupy.cuda.runtime.free, ballast)
        yield cupy


def run(allocator: Allocator, way: str, free_bytes: int | None, shrink: int) -> Run:
    torch.backends.cuda.enable_cudnn_sdp(False)
    with cupy_on(allocator, way, free_bytes) as cupy:
        free = [torch.cuda.mem_get_info()[0]]
        model = language_model()
        optimizer = torch.optim.AdamW(model.parameters(), fused=True)
        results = []

        def sort() -> None:
            keys = cupy.ones(KEYS // shrink, "f4")
            results.append(float(cupy.sort(keys * 2 + 1).sum()))

        def train() -> None:
            tokens = torch.randint(VOCABULARY, (8, max(TOKENS // shrink, 2)), device="cuda")
            with torch.autocast("cuda", torch.bfloat16):
                loss = model(tokens, labels=tokens).loss
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            results.append(loss.item())

        phases = (
            (sort, cupy.get_default_memory_pool().free_all_blocks),
            (train, torch.cuda.empty_cache),
        )

        def turn() -> None:
            for work, empty in phases:
                work()
                free.append(torch.cuda.mem_get_info()[0])
                if way == EMPTIED:
                    empty()

        # The optimizer's state appears in the first turn, so the caches settle in the second.
        seconds_each(turn, 2)
        return Run(seconds_each(turn, TURNS), free[0] - min(free), results=results)


def measure(workers: Workers, options: Options) -> Iterator[Table]:
    def cases(free_bytes: int | None, *ways: str) -> list[Case]:
        job = partial(run, free_bytes=free_bytes, shrink=options.shrink)
        rows = [(peer, way) for way in ways for peer in (DEFAULT, EXPANDABLE)] + [(WEIR, "")]
        return [Case(allocator, partial(job, way=way), way) for allocator, way in rows]

    title = "A turn of CuPy and PyTorch"
    workers.warm_up(cases(None, SEPARATE), 24 << 30)
    roomy = workers.take_turns(cases(None, SEPARATE, SHARED), options.rounds)
    yield Table(f"{title}, with room", "ms", roomy, tolerance=1e-2)
    full = workers.take_turns(cases(FULL_CARD_BYTES, SEPARATE, EMPTIED, SHARED), options.rounds)
    yield Table(f"{title}, with {FULL_CARD_BYTES >> 20:,} MiB free", "ms", full, tolerance=1e-2)
