"""Where tensors come from, when they are reused, and what happens when there is no room."""

import threading

import pytest
import weir

MIB = 1 << 20


def test_tensors_come_from_a_default_pool_and_return_to_it(torch, filled):
    weir.set_current_resource(None)
    tensor = filled(MIB, 3)
    assert weir.current_pool().statistics().live_bytes == MIB
    assert tensor.cpu().sum() == 3 * MIB
    del tensor
    assert weir.current_pool().statistics().live_bytes == 0


def test_empty_tensors_work(torch, block):
    block(0).record_stream(torch.cuda.Stream())
    assert torch.cuda.memory_stats()["allocation.all.allocated"] == 0


def test_installing_twice_does_nothing(block, pool):
    tensor = block(MIB)
    weir.torch.install()
    del tensor
    assert pool.statistics().live_bytes == 0


def test_a_tensor_returns_to_the_resource_that_served_it(block, pool):
    tensor = block(MIB)
    with weir.using_resource(weir.DevicePool()) as other:
        second = block(2 * MIB)
        del tensor
    assert (pool.statistics().live_bytes, other.statistics().live_bytes) == (0, second.numel())


def test_a_replaced_pool_goes_with_its_last_tensor(torch, block, pool):
    weir.set_current_resource(weir.DevicePool())
    tensor = block(64 * MIB)
    weir.set_current_resource(pool)
    assert torch.cuda.memory_reserved() >= 64 * MIB
    free = weir.device_memory()[0]
    del tensor
    assert weir.device_memory()[0] >= free + 64 * MIB
    assert torch.cuda.memory_reserved() == 0


def test_the_free_gets_the_stream_of_the_allocation(torch, block, pool):
    streams = []

    def allocate(nbytes, stream, alignment):
        streams.append(stream)
        return pool.allocate(nbytes, stream, alignment=alignment)

    def deallocate(ptr, nbytes, stream, alignment):
        streams.append(stream)
        pool.deallocate(ptr, nbytes, stream, alignment=alignment)

    side = torch.cuda.Stream()
    with weir.using_resource(weir.CallbackResource(allocate, deallocate)), torch.cuda.stream(side):
        tensor = block(MIB)
    del tensor
    assert streams == [side.cuda_stream] * 2


def read_late(torch, tensor, stream, to):
    with torch.cuda.stream(stream):
        torch.cuda._sleep(100_000_000)
        to.copy_(tensor, non_blocking=True)


def test_reuse_follows_a_recorded_stream(torch, filled, block, pool):
    pool.max_size = 8 * MIB
    tensor, side, result = filled(8 * MIB, 1), torch.cuda.Stream(), block(8 * MIB, pin_memory=True)
    read_late(torch, tensor, side, result)
    tensor.record_stream(side)
    del tensor
    filled(8 * MIB, 2)
    side.synchronize()
    assert (result == 1).all()


def test_a_tensor_may_outlive_an_external_stream(torch, filled, block, pool, cuda):
    pool.max_size = 16 * MIB
    result, stream = block(8 * MIB), cuda.stream()
    with torch.cuda.stream(external := torch.cuda.ExternalStream(stream.handle)):
        tensor = filled(8 * MIB, 1)
    read_late(torch, tensor, external, result)
    del stream
    del tensor
    filled(8 * MIB, 2)
    torch.cuda.synchronize()
    assert (result.cpu() == 1).all()


def test_raw_blocks_are_counted_and_a_bad_free_is_an_error(torch, pool):
    ptr = torch.cuda.caching_allocator_alloc(1000, stream=torch.cuda.Stream())
    assert (torch.cuda.memory_allocated(), pool.statistics().live_bytes) == (1024, 1024)
    torch.cuda.caching_allocator_delete(ptr)
    assert pool.statistics().live_bytes == 0
    with pytest.raises(RuntimeError, match="invalid device pointer"):
        torch.cuda.caching_allocator_delete(ptr)


def test_with_caching_off_tensors_come_from_cuda(torch, block, pool):
    before = block(MIB)
    torch.cuda.caching_allocator_enable(False)
    try:
        during = block(4 * MIB)
        del before
        assert pool.statistics().live_bytes == 0
    finally:
        torch.cuda.caching_allocator_enable(True)
    del during
    assert torch.cuda.memory_allocated() == 0


@pytest.mark.parametrize("module", ["cuda", "accelerator"])
def test_empty_cache_gives_memory_back(torch, block, pool, since, module):
    since(9 if module == "accelerator" else 8)
    block(256 * MIB)
    assert pool.statistics().held_bytes >= 256 * MIB
    getattr(torch, module).empty_cache()
    assert pool.statistics().held_bytes == 0


def test_the_memory_fraction_limits_the_pool(torch, block, pool):
    total = torch.cuda.mem_get_info()[1]
    assert torch.cuda.get_per_process_memory_fraction() == 1
    torch.cuda.set_per_process_memory_fraction(0.01)
    assert torch.cuda.get_per_process_memory_fraction() == 0.01
    block(total // 110)
    with pytest.raises(torch.OutOfMemoryError):
        block(total // 90)
    pool.max_size = total // 2
    assert torch.cuda.get_per_process_memory_fraction() == pytest.approx(0.5)


def test_running_out_is_torchs_error_with_weirs_explanation(torch, block, pool):
    pool.max_size = 64 * MIB
    with pytest.raises(torch.OutOfMemoryError, match=r"^CUDA out of memory\. Weir: .*limit"):
        block(65 * MIB)
    assert block(32 * MIB).numel() == 32 * MIB
    assert torch.cuda.memory_stats()["num_ooms"] == 1


@pytest.mark.parametrize("nbytes", [1 << 42, 1 << 62])
def test_a_request_beyond_the_card_is_out_of_memory(torch, block, nbytes):
    with pytest.raises(torch.OutOfMemoryError):
        block(nbytes)


def test_an_observer_can_take_a_snapshot_of_the_failure(torch, block, pool):
    pool.max_size, seen = 64 * MIB, []

    def observe(device, nbytes, limit, free):
        if not seen:
            seen.extend((device, nbytes, limit, torch.cuda.memory._snapshot()))

    torch.cuda.memory._record_memory_history(stacks="python")
    torch._C._cuda_attach_out_of_memory_observer(observe)
    with pytest.raises(torch.OutOfMemoryError):
        block(65 * MIB)
    assert seen[:3] == [0, 65 * MIB, 64 * MIB]
    last = seen[3]["device_traces"][0][-1]
    assert (last["action"], last["size"]) == ("oom", 65 * MIB)


def test_running_out_in_the_backward_thread_raises_the_same_error(torch, pool):
    pool.max_size = 100 * MIB
    weights = torch.ones(16 * MIB, device="cuda", requires_grad=True)
    with pytest.raises(torch.OutOfMemoryError):
        weights[:8].sum().backward()


def test_an_exception_in_a_python_callback_reaches_torchs_caller(block, pool):
    def refuse(nbytes):
        raise KeyError("nothing to evict")

    pool.max_size = 8 * MIB
    weir.set_current_resource(weir.FailureCallbackAdaptor(pool, refuse))
    with pytest.raises(RuntimeError, match="nothing to evict"):
        block(9 * MIB)


def test_threads_that_call_python_from_a_resource_all_finish(torch, block, pool):
    cached, finished = [], []

    def evict(nbytes):
        cached.clear()
        return torch.cuda.memory_allocated() >= 0

    def work():
        for _ in range(100):
            cached.append(block(4 * MIB))
        finished.append(True)

    def work_in_private_pools():
        for _ in range(20):
            with torch.cuda.use_mem_pool(private := torch.cuda.MemPool()):
                block(12 * MIB)
            pools.append(private)
        finished.append(True)

    pool.max_size, pools = 320 * MIB, []
    weir.set_current_resource(weir.FailureCallbackAdaptor(pool, evict, max_retries=1000))
    threads = [
        threading.Thread(target=f, daemon=True) for f in (*[work] * 3, work_in_private_pools)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(60)
    assert len(finished) == 4
    pools.clear()
    cached.clear()


def test_empty_cache_waits_for_a_stream_that_was_not_recorded(torch, filled, block):
    tensor, result = filled(32 * MIB, 7), block(32 * MIB)
    torch.cuda.synchronize()
    read_late(torch, tensor, torch.cuda.Stream(), result)
    del tensor
    torch.cuda.empty_cache()
    assert (result.cpu() == 7).all()


def test_no_third_stream_gets_a_tensor_that_the_current_one_still_reads(torch, block, pool):
    pool.max_size = 64 * MIB
    main, loader, third = torch.cuda.current_stream(), torch.cuda.Stream(), torch.cuda.Stream()
    result = block(32 * MIB)
    with torch.cuda.stream(loader):
        weights = block(32 * MIB).fill_(7)
    main.wait_stream(loader)
    read_late(torch, weights, main, result)
    del weights
    with torch.cuda.stream(third):
        block(32 * MIB).fill_(9)
    assert (result.cpu() == 7).all()


def test_an_external_stream_for_each_task_does_not_grow_the_pool(torch, block, cuda):
    for _ in range(30):
        stream = cuda.stream()
        with torch.cuda.stream(torch.cuda.ExternalStream(stream.handle)):
            block(32 * MIB)
        stream.synchronize()
    assert torch.cuda.max_memory_reserved() <= 64 * MIB
