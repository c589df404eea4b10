"""Run by torchrun. Trains with DistributedDataParallel, and checks against one process's result."""

import copy
import os
import sys

import torch
import torch.distributed as dist
import weir

weir.torch.install()
torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
dist.init_process_group(sys.argv[1])
rank, ranks = dist.get_rank(), dist.get_world_size()

values = torch.full((1 << 22,), rank + 1.0, device="cuda")
dist.all_reduce(values, async_op=True).wait()
assert (values == ranks * (ranks + 1) / 2).all()


def train(model, rows):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for inputs in batches:
        optimizer.zero_grad()
        model(inputs[rows]).square().mean().backward()
        optimizer.step()


torch.manual_seed(0)
alone = torch.nn.Sequential(torch.nn.Linear(64, 256), torch.nn.Tanh(), torch.nn.Linear(256, 4))
alone.cuda()
together = copy.deepcopy(alone)
batches = torch.randn(10, 32 * ranks, 64, device="cuda")
train(alone, slice(None))
train(torch.nn.parallel.DistributedDataParallel(together), slice(rank, None, ranks))
torch.testing.assert_close(together.state_dict(), alone.state_dict(), atol=1e-4, rtol=1e-4)

assert weir.current_pool().statistics().live_bytes >= values.nbytes
dist.destroy_process_group()
print("trained")
