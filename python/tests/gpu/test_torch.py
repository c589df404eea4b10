import gc
import threading

import pytest
import weir

MIB = 1 << 20


def block(torch, nbytes):
    return torch.empty(nbytes, dtype=torch.uint8, device="cuda")


def test_tensors_come_from_a_default_pool_and_return_to_it(torch):
    tensor = torch.full((MIB,), 3, dtype=torch.uint8, device="cuda")
    assert weir.current_pool().statistics().live_bytes == MIB
    assert tensor.cpu().sum() == 3 * MIB
    del tensor
    assert weir.current_pool().statistics().live_bytes == 0


def test_empty_tensors_work(torch, current):
    tensors = [block(torch, 0) for _ in range(3)]
    tensors[0].record_stream(torch.cuda.Stream())
    assert torch.cat(tensors).numel() == 0


def test_installing_twice_does_nothing(torch, current):
    tensor = block(torch, MIB)
    weir.torch.install()
    del tensor
    assert current.statistics().live_bytes == 0


def test_a_tensor_returns_to_the_resource_that_served_it(torch, current):
    tensor = block(torch, MIB)
    with weir.using_resource(weir.DevicePool()) as other:
        second = block(torch, 2 * MIB)
        del tensor
    assert (current.statistics().live_bytes, other.statistics().live_bytes) == (0, second.numel())


def test_the_free_gets_the_stream_of_the_allocation(torch, pool):
    streams = []

    def allocate(nbytes, stream, alignment):
        streams.append(stream)
        return pool.allocate(nbytes, stream, alignment=alignment)

    def deallocate(ptr, nbytes, stream, alignment):
        streams.append(stream)
        pool.deallocate(ptr, nbytes, stream, alignment=alignment)

    side = torch.cuda.Stream()
    with weir.using_resource(weir.CallbackResource(allocate, deallocate)), torch.cuda.stream(side):
        tensor = block(torch, MIB)
    del tensor
    assert streams == [side.cuda_stream] * 2


def test_empty_cache_gives_memory_back(torch, current):
    block(torch, 256 * MIB).zero_()
    assert current.statistics().held_bytes >= 256 * MIB
    torch.cuda.empty_cache()
    assert current.statistics().held_bytes == 0


def test_the_memory_fraction_limits_the_pool(torch, current):
    total = torch.cuda.mem_get_info()[1]
    torch.cuda.set_per_process_memory_fraction(0.01)
    assert current.max_size == pytest.approx(total / 100, rel=0.01)
    block(torch, total // 110)
    with pytest.raises(torch.OutOfMemoryError):
        block(torch, total // 90)


def test_running_out_raises_torchs_error_with_weirs_explanation(torch):
    weir.set_current_resource(weir.DevicePool(max_size=64 * MIB))
    with pytest.raises(torch.OutOfMemoryError, match=r"^CUDA out of memory\. Weir: .*limit"):
        block(torch, 65 * MIB)
    assert block(torch, 32 * MIB).fill_(1)[-1].item() == 1


def test_a_request_beyond_the_card_is_out_of_memory(torch, current):
    with pytest.raises(torch.OutOfMemoryError):
        block(torch, 1 << 42)
    assert torch.ones(4, device="cuda").sum().item() == 4


def test_running_out_in_the_backward_thread_raises_the_same_error(torch):
    weir.set_current_resource(weir.DevicePool(max_size=100 * MIB))
    weights = torch.ones(16 * MIB, device="cuda", requires_grad=True)
    with pytest.raises(torch.OutOfMemoryError):
        weights[:8].sum().backward()


def test_an_exception_in_a_python_callback_reaches_torchs_caller(torch):
    def refuse(nbytes):
        raise KeyError("nothing to evict")

    pool = weir.DevicePool(max_size=8 * MIB)
    weir.set_current_resource(weir.FailureCallbackAdaptor(pool, refuse))
    with pytest.raises(RuntimeError, match="nothing to evict"):
        block(torch, 9 * MIB)


def test_threads_that_free_tensors_from_a_failure_callback_all_finish(torch):
    cached = []

    def evict(nbytes):
        cached.clear()
        return True

    pool = weir.DevicePool(max_size=64 * MIB)
    weir.set_current_resource(weir.FailureCallbackAdaptor(pool, evict, max_retries=1000))
    finished = []

    def work():
        for _ in range(200):
            cached.append(block(torch, 4 * MIB))
        finished.append(True)

    threads = [threading.Thread(target=work, daemon=True) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(30)
    assert len(finished) == 4


@pytest.mark.parametrize("mode", ["global", "thread_local", "relaxed"])
def test_graph_replays_do_not_collide_with_later_tensors_or_a_trim(torch, current, mode):
    source = torch.ones(4 * MIB, device="cuda")
    ((source * 2 + 1) * 3).sum()
    baseline = current.statistics().live_bytes
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, capture_error_mode=mode):
        result = (source * 2 + 1) * 3
    assert current.statistics().graph_bytes > 0
    torch.cuda.empty_cache()
    later = [torch.full_like(source, 7) for _ in range(8)]
    for value in 2, 5:
        source.fill_(value)
        graph.replay()
        assert (result == (value * 2 + 1) * 3).all()
    assert all((tensor == 7).all() for tensor in later)

    del graph, result, later
    gc.collect()
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    assert current.statistics().graph_bytes == 0
    assert current.statistics().live_bytes <= baseline + MIB


def test_a_captured_training_step_learns_like_an_eager_one(torch, current):
    def train(captured):
        torch.manual_seed(0)
        layers = torch.nn.Linear(256, 512), torch.nn.ReLU(), torch.nn.Linear(512, 8)
        model = torch.nn.Sequential(*layers).cuda()
        optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
        inputs, targets = torch.randn(64, 256, device="cuda"), torch.randn(64, 8, device="cuda")

        def step():
            optimizer.zero_grad()
            torch.nn.functional.mse_loss(model(inputs), targets).backward()
            optimizer.step()

        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            step()
        torch.cuda.current_stream().wait_stream(side)
        graph = torch.cuda.CUDAGraph()
        if captured:
            with torch.cuda.graph(graph):
                step()
        for _ in range(10):
            graph.replay() if captured else step()
            torch.full((MIB,), float("nan"), device="cuda")
        return model[0].weight.detach().cpu()

    torch.testing.assert_close(train(captured=True), train(captured=False))


def test_a_graph_may_fork_and_declare_a_stream(torch, current):
    source, side = torch.ones(MIB, device="cuda"), torch.cuda.Stream()
    source * 2 + source
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        main = torch.cuda.current_stream()
        doubled = source * 2
        side.wait_stream(main)
        with torch.cuda.stream(side):
            torch.cuda._sleep(10_000_000)
            left = doubled + source
        doubled.record_stream(side)
        del doubled
        right = source * 100
        main.wait_stream(side)
        result = left + right
    graph.replay()
    assert (result == 103).all()


def test_a_convolution_matches_the_cpu(torch, current):
    layer, image = torch.nn.Conv2d(8, 8, 3), torch.randn(4, 8, 32, 32)
    expected = layer(image)
    torch.testing.assert_close(layer.cuda()(image.cuda()).cpu(), expected, atol=1e-2, rtol=1e-2)


@pytest.mark.parametrize(
    "feature",
    [
        "torch.cuda.memory_allocated()",
        "torch.cuda.reset_peak_memory_stats()",
        "torch.cuda.memory_snapshot()",
        "torch.cuda.get_per_process_memory_fraction()",
        "torch.ones(1, device='cuda').untyped_storage()._share_cuda_()",
        "torch.backends.cudnn.flags(enabled=True, benchmark=True)(torch.conv2d)(image, image)",
    ],
)
def test_what_the_manual_lists_as_lost_is_a_clear_error(torch, current, feature):
    image = torch.ones(1, 3, 17, 17, device="cuda")
    with pytest.raises(RuntimeError, match="does not yet support"):
        eval(feature, {"torch": torch, "image": image})
