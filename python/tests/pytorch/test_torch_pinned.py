"""Pinned tensors."""

import pytest
import weir

MIB = 1 << 20


@pytest.fixture
def pinned(torch):
    weir.torch.install(pinned=(pool := weir.PinnedPool()))
    yield pool
    weir.torch.install(pinned=weir.PinnedPool())


def test_they_come_from_a_pool_that_does_not_round_to_a_power_of_two(torch, block):
    def reserved():
        stats = torch.cuda.host_memory_stats()
        return stats.get("reserved_bytes.current", stats["allocated_bytes.current"])

    torch._C._host_emptyCache()
    before, tensor = reserved(), block(130 * MIB, pin_memory=True)
    assert tensor.is_pinned() and tensor.data_ptr() % 4096 == 0
    assert 130 * MIB <= reserved() - before <= 132 * MIB
    del tensor
    torch._C._host_emptyCache()
    assert reserved() == before


@pytest.mark.parametrize("through_numpy", [False, True])
def test_one_is_not_reused_while_a_copy_still_reads_it(torch, block, pinned, through_numpy):
    pinned.max_size = 4 * MIB
    source, side = block(4 * MIB, pin_memory=True).fill_(1), torch.cuda.Stream()
    with torch.cuda.stream(side):
        torch.cuda._sleep(100_000_000)
        view = torch.from_numpy(source.numpy()[8:]) if through_numpy else source
        copy = view.to("cuda", non_blocking=True)
    del source, view
    block(4 * MIB, pin_memory=True).fill_(2)
    side.synchronize()
    assert (copy.cpu() == 1).all()


def test_one_that_a_graph_reads_stays_until_the_graph_goes(torch, block, pinned):
    source, target = block(MIB, pin_memory=True).fill_(1), block(MIB)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        target.copy_(source, non_blocking=True)
    del source
    later = [block(MIB, pin_memory=True).fill_(2) for _ in range(4)]
    graph.replay()
    assert (target.cpu() == 1).all() and later


def test_running_out_is_an_error_that_leaves_the_pool_usable(torch, block, pinned):
    pinned.max_size = 4 * MIB
    with pytest.raises(torch.OutOfMemoryError, match=r"pinned.*limit"):
        block(5 * MIB, pin_memory=True)
    assert block(MIB, pin_memory=True).is_pinned()


def test_a_data_loader_with_workers_pins_its_batches(torch, pinned):
    data = torch.utils.data.TensorDataset(torch.arange(4096))
    loader = torch.utils.data.DataLoader(data, 64, num_workers=2, pin_memory=True)
    assert sum(batch.cuda(non_blocking=True).cpu().sum() for (batch,) in loader) == 4095 * 2048
    assert pinned.statistics().peak_live_bytes > 0


def test_a_host_mempool_stays_with_pytorch_and_is_counted(torch, block, pinned, since):
    since(16)
    before = torch.cuda.host_memory_stats()["active_bytes.current"]
    with torch.cuda.use_mem_pool(torch.cuda.HostMemPool()):
        tensor = block(MIB, pin_memory=True)
    assert pinned.statistics().live_bytes == 0
    assert torch.cuda.host_memory_stats()["active_bytes.current"] == before + tensor.numel()


def test_device_memory_is_refused_as_the_pinned_resource(torch, pool):
    with pytest.raises(weir.InvalidArgumentError, match="pinned"):
        weir.torch.install(pinned=pool)
