"""Graphs' pools and MemPools, whose segments come from Weir."""

import gc
import threading

import pytest
import weir

MIB = 1 << 20


def copying_graph(torch, source, **options):
    """Its result passes through a temporary."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, **options):
        result = source.clone()[:MIB].clone()
    return graph, result


def test_graphs_that_share_a_pool_share_its_memory_and_give_it_back(torch, filled, pool):
    source, shared = filled(32 * MIB, 1), torch.cuda.graph_pool_handle()
    graphs = [copying_graph(torch, source, pool=shared) for _ in range(16)]
    assert pool.statistics().live_bytes // MIB == 32 + 32 + 16
    later = filled(32 * MIB, 7)
    source.copy_(filled(32 * MIB, 5))
    for graph, result in graphs:
        graph.replay()
        assert (result.cpu() == 5).all()
    assert (later.cpu() == 7).all()

    del graphs, graph, result, later, source
    gc.collect()
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() == 0


def test_the_limit_binds_a_capture_which_survives_the_failure(torch, block, filled, pool):
    pool.max_size = 64 * MIB
    source, graph = filled(MIB, 3), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        with pytest.raises(torch.OutOfMemoryError, match=r"Weir: .*limit"):
            block(64 * MIB)
        result = source.clone()
    graph.replay()
    assert (result.cpu() == 3).all()


@pytest.mark.parametrize("is_external", [False, True])
def test_another_threads_failure_spares_a_capture(torch, block, filled, pool, cuda, is_external):
    pool.max_size = 64 * MIB
    source, result, failures, own = filled(MIB, 3), block(MIB), [], cuda.stream()

    def run_out():
        with torch.cuda.stream(torch.cuda.Stream()):
            for _ in range(600):
                block(1000)
        with torch.cuda.stream(torch.cuda.Stream()), pytest.raises(torch.OutOfMemoryError) as error:
            block(63 * MIB)
        failures.append(error.type)
        torch.cuda.empty_cache()

    graph, stream = (
        torch.cuda.CUDAGraph(),
        torch.cuda.ExternalStream(own.handle) if is_external else None,
    )
    with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
        # A capture on an external stream is known from its first allocation.
        result.copy_(source.clone() if is_external else source)
        (thread := threading.Thread(target=run_out)).start()
        thread.join()
    graph.replay()
    assert failures and (result.cpu() == 3).all()


def test_a_dead_graphs_pool_makes_room_for_a_tensor(torch, block, filled, pool):
    pool.max_size = 96 * MIB
    source = filled(32 * MIB, 1)
    copying_graph(torch, source)[0].replay()
    del source
    assert block(90 * MIB).numel() == 90 * MIB
    assert torch.cuda.memory_stats()["num_alloc_retries"] == 1


def test_a_pause_covers_a_graphs_pool(torch, filled, pool):
    graph, result = copying_graph(torch, source := filled(4 * MIB, 1))
    graph.replay()
    pool.pause()
    assert torch.cuda.memory_reserved() == 0
    pool.resume()
    assert (result.cpu() == 1).all()
    source.copy_(filled(4 * MIB, 2))
    graph.replay()
    assert (result.cpu() == 2).all()


def test_a_mempool_takes_its_segments_from_weir(torch, block, pool):
    private = torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(private):
        inside = block(10 * MIB)
    outside = block(10 * MIB)
    assert [segment["address"] for segment in private.snapshot()] == [inside.data_ptr()]
    assert private.use_count() == 1
    assert pool.statistics().live_bytes == inside.numel() + outside.numel()
    del inside, private
    gc.collect()
    torch.cuda.empty_cache()
    assert pool.statistics().live_bytes == outside.numel()


def test_a_mempool_that_offers_to_lends_its_idle_blocks(torch, block, pool):
    pool.max_size = 64 * MIB
    private = torch.cuda.MemPool(use_on_oom=True)
    with torch.cuda.use_mem_pool(private):
        address = block(40 * MIB).data_ptr()
    borrowed = block(30 * MIB)
    assert (borrowed.data_ptr(), torch.cuda.memory_allocated()) == (address, 30 * MIB)
    with pytest.raises(torch.OutOfMemoryError):
        block(30 * MIB)
    assert private.use_count() == 1


def test_a_mempool_with_an_allocator_of_its_own_keeps_it(torch, block, pool):
    hooks = f"{weir.get_library_dir()}/libweir_torch.so", "weir_torch_allocate", "weir_torch_free"
    allocator = torch.cuda.memory.CUDAPluggableAllocator(*hooks)
    outside, private = block(MIB), torch.cuda.MemPool(allocator.allocator())
    with weir.using_resource(weir.DevicePool()) as other, torch.cuda.use_mem_pool(private):
        inside = block(12 * MIB)
    assert other.statistics().live_bytes == 12 * MIB
    assert torch.cuda.memory_allocated() == inside.numel() + outside.numel()
    assert torch.cuda.memory_reserved() == pool.statistics().held_bytes + 12 * MIB
    del inside, private


def test_a_checkpoint_restores_a_graphs_blocks_as_cudagraph_trees_need(torch, filled):
    source, shared = filled(MIB, 1), torch.cuda.graph_pool_handle()
    graph, result = copying_graph(torch, source, pool=shared)
    state, address = torch._C._cuda_getCheckpointState(0, shared), result.data_ptr()
    assert torch._C._has_Standard_Deleter(result.untyped_storage()._cdata)
    assert torch._C._cuda_checkPoolLiveAllocations(0, shared, {address})
    del result
    without = torch.cuda.memory_allocated()

    storage = torch._C._construct_storage_from_data_pointer(address, torch.device("cuda:0"), MIB)
    torch._C._cuda_setCheckpointPoolState(0, state, [], [storage._cdata])
    assert torch._C._has_Standard_Deleter(storage._cdata)
    assert torch.cuda.memory_allocated() == without + MIB
    torch._C._free_And_Remove_DeleterFn(storage._cdata)
    assert (torch.cuda.memory_allocated(), graph.pool()) == (without, shared)


def test_reuse_in_a_mempool_follows_a_recorded_stream(torch, block):
    side, private = torch.cuda.Stream(), torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(private):
        tensor = block(MIB)
        address = tensor.data_ptr()
        with torch.cuda.stream(side):
            torch.cuda._sleep(400_000_000)
        tensor.record_stream(side)
        del tensor
        assert block(MIB).data_ptr() != address


def test_cudagraph_trees_record_replay_and_restore_a_checkpoint(torch, filled):
    from torch._inductor import cudagraph_trees as trees

    def copy(inputs):
        return [inputs.pop().clone().clone()]

    def compiled(*static):
        options = {"device_index": 0, "is_backward": False, "is_inference": True}
        return trees.cudagraphify_impl(copy, [source], static, stack_traces=[None], **options)

    source = filled(MIB, 0)
    first, branches = compiled(0), (compiled(), compiled())
    for step in range(1, 9):
        torch.compiler.cudagraph_mark_step_begin()
        (result,) = branches[step > 4](first([source.copy_(filled(MIB, step))]))
        assert (result.cpu() == step).all()
        del result
    assert trees.get_container(0).tree_manager.debug_checkpointing_counter > 0
    trees.reset_cudagraph_trees()


def test_a_mempool_reuses_a_block_once_its_recorded_stream_is_done(torch, block):
    side, private = torch.cuda.Stream(), torch.cuda.MemPool()
    for _ in range(10):
        with torch.cuda.use_mem_pool(private):
            block(16 * MIB).record_stream(side)
        torch.cuda.synchronize()
    assert len(private.snapshot()) == 1
    assert torch.cuda.memory_stats()["allocation.all.allocated"] == 10


def test_idle_memory_goes_back_inside_a_mempool(torch, block, filled, pool):
    pool.max_size = 96 * MIB
    copying_graph(torch, filled(32 * MIB, 1))
    private = torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(private):
        tensor = block(80 * MIB)
        torch.cuda.empty_cache()
        assert pool.statistics().cached_bytes < 8 * MIB
    del tensor


def test_a_mempools_own_allocator_gets_weirs_idle_memory(torch, block, pool, since):
    since(16)

    def allocate(nbytes, device, stream):
        return None if pool.statistics().held_bytes else other.allocate_sync(nbytes)

    other = weir.DeviceResource()
    private = torch.cuda.MemPool.from_py_allocator(
        allocate, lambda p, n, *_: other.deallocate_sync(p, n)
    )
    block(64 * MIB)
    with torch.cuda.use_mem_pool(private):
        assert block(32 * MIB).numel() == 32 * MIB
