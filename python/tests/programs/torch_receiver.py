"""Sends CUDA tensors to a process that has not installed Weir, which writes to them."""

import contextlib
import sys

import torch
import weir


def receive(inbox, outbox, starts_cuda_first):
    own = torch.ones(4).cuda() if starts_cuda_first else None
    for tensor in iter(inbox.get, None):
        tensor.copy_(tensor.cpu() + 1)
        torch.cuda.synchronize()
        del tensor
        outbox.put(torch.cuda.get_allocator_backend())
    assert own is None or own.cpu().sum() == 4


if __name__ == "__main__":
    weir.torch.install()
    processes = torch.multiprocessing.get_context("spawn")
    inbox, outbox = processes.SimpleQueue(), processes.Queue()
    child = processes.Process(
        target=receive, args=(inbox, outbox, sys.argv[1] == "late"), daemon=True
    )
    child.start()
    private = torch.cuda.MemPool()
    for scope in contextlib.nullcontext(), torch.cuda.use_mem_pool(private):
        with scope:
            neighbour, tensor = torch.zeros(1000).cuda(), torch.zeros(1000).cuda()
        inbox.put(tensor[10:])
        print(outbox.get(timeout=100), int(tensor.cpu().sum()), int(neighbour.cpu().sum()))
    inbox.put(None)
    child.join()
    del neighbour, tensor
    torch.cuda.ipc_collect()
    print(child.exitcode, torch.cuda.memory_allocated())
