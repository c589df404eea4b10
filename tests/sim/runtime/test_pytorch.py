"""The simulated runtime carries PyTorch with its own allocator. This runs on request:

scripts/simulate-torch PYTHON -m pytest tests/sim/runtime
"""

import ctypes
import gc
import os
import subprocess
import sys
import threading

import pytest

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.skipif(
    "runtime.so" not in os.environ.get("LD_PRELOAD", ""), reason="needs scripts/simulate-torch"
)

MIB = 1 << 20
TENTH_OF_A_SECOND = 200_000_000  # in the cycles of torch.cuda._sleep
NUMBERS = torch.arange(1000)


@pytest.fixture(autouse=True)
def empty_cache():
    gc.collect()
    torch.cuda.synchronize()
    torch.cuda.empty_cache()


def block(mib):
    return torch.empty(mib * MIB, dtype=torch.uint8, device="cuda")


def run(code, **environment):
    command = [sys.executable, "-c", f"import ctypes, torch\n{code}"]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


def test_copies_move_data():
    pinned = NUMBERS.pin_memory()
    assert pinned.is_pinned() and not NUMBERS.is_pinned()
    on_device = pinned.cuda(non_blocking=True).clone()
    assert on_device.cpu().equal(NUMBERS)


@pytest.mark.parametrize(
    "dtype", [torch.bool, torch.int16, torch.bfloat16, torch.float, torch.long]
)
def test_a_fill_writes_its_tensor_and_no_more(dtype):
    expected = torch.zeros(5000, dtype=dtype)
    tensor = torch.zeros_like(expected, device="cuda")
    for each in expected, tensor:
        each[1:4999].fill_(3)
    assert tensor.cpu().equal(expected)


def test_statistics_follow_the_card():
    free, allocated = torch.cuda.mem_get_info()[0], torch.cuda.memory_allocated()
    tensor = block(100)
    assert torch.cuda.memory_allocated() - allocated == tensor.nbytes
    assert free - torch.cuda.mem_get_info()[0] == tensor.nbytes
    with pytest.raises(torch.OutOfMemoryError):
        block(100 << 10)


def test_a_block_waits_for_its_recorded_stream():
    side, tensor = torch.cuda.Stream(priority=-1), block(30)
    assert side.priority == -1
    address = tensor.data_ptr()
    with torch.cuda.stream(side):
        torch.cuda._sleep(10 * TENTH_OF_A_SECOND)
    tensor.record_stream(side)
    del tensor
    other = block(30)
    assert other.data_ptr() != address
    side.record_event().synchronize()
    assert block(30).data_ptr() == address


def test_backward_passes_run():
    model = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.GELU()).cuda()
    model(torch.randn(4, 8, device="cuda")).square().sum().backward()
    assert model[0].weight.grad.shape == (16, 8)


def test_graphs_replay_and_share_a_pool():
    source, pool, graphs = NUMBERS.cuda(), torch.cuda.graph_pool_handle(), []
    before = torch.cuda.memory_reserved()
    for _ in range(4):
        graphs.append(torch.cuda.CUDAGraph())
        with torch.cuda.graph(graphs[-1], pool=pool):
            block(64).add_(1)
            result = source.clone()
    assert 64 * MIB <= torch.cuda.memory_reserved() - before < 128 * MIB
    source.copy_(NUMBERS * 2)
    graphs[-1].replay()
    assert result.cpu().equal(NUMBERS * 2)


def test_a_checkpoint_restores_a_pool():
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        tensor = block(4).add_(1)
    state = torch._C._cuda_getCheckpointState(0, graph.pool())
    address, allocated = tensor.data_ptr(), torch.cuda.memory_allocated()
    del tensor
    torch._C._cuda_setCheckpointPoolState(0, state, [], [])
    assert torch.cuda.memory_allocated() == allocated
    torch._C._cuda_cudaCachingAllocator_raw_delete(address)


def test_a_mem_pool_shows_in_the_history():
    torch.cuda.memory._record_memory_history(stacks="python")
    pool = torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(pool):
        tensor = block(12)
    trace = torch.cuda.memory._snapshot()["device_traces"][0]
    torch.cuda.memory._record_memory_history(None)
    assert [segment["address"] for segment in pool.snapshot()] == [tensor.data_ptr()]
    assert trace[-1]["frames"][0]["name"] == "block"
    del tensor


def test_the_device_and_the_last_error_belong_to_a_thread():
    runtime, seen = ctypes.CDLL(None), []

    def look():
        seen.append((torch.cuda.current_device(), runtime.cudaGetLastError()))

    with torch.cuda.device(1):
        assert runtime.cudaSetDevice(9) == 101
        thread = threading.Thread(target=look)
        thread.start()
        thread.join()
        look()
        look()
    assert seen == [(0, 0), (1, 101), (1, 0)]


def test_only_a_device_that_is_used_gets_a_context():
    result = run("""
torch.empty(1, device="cuda:1")
print([torch._C._cuda_hasPrimaryContext(device) for device in (0, 1)])""")
    assert result.stdout == "[False, True]\n", result.stderr


def test_a_wait_ruins_a_capture():
    result = run("""
with torch.cuda.graph(torch.cuda.CUDAGraph()):
    torch.zeros(1, device="cuda").item()""")
    assert "operation not permitted when stream is capturing" in result.stderr


def test_an_unordered_copy_is_a_fault():
    result = run(
        """
tensor = torch.zeros(100, device="cuda")
with torch.cuda.stream(torch.cuda.Stream()):
    tensor.clone()""",
        WEIR_SIM_FAULT_LOG=os.devnull,
    )
    assert result.returncode == 70 and "unordered access" in result.stderr


@pytest.mark.parametrize(("peers", "plain_copy"), [("1", 0), ("0", 1)])
def test_mapped_memory_crosses_devices(peers, plain_copy):
    result = run(
        """
first = torch.arange(9).cuda()
second = first.to("cuda:1")
assert second.cpu().equal(torch.arange(9))
torch.cuda.synchronize(0)
to, source = (ctypes.c_void_p(each.data_ptr()) for each in (second, first))
print(ctypes.CDLL(None).cudaMemcpyAsync(to, source, ctypes.c_size_t(8), 3, None))""",
        WEIR_SIM_PEER_ACCESS=peers,
        PYTORCH_CUDA_ALLOC_CONF="expandable_segments:True",
    )
    assert result.stdout == f"{plain_copy}\n", result.stderr


def double(requests, replies):
    replies.put("ready")
    tensor = requests.get()
    tensor.copy_(tensor.cpu() * 2)
    del tensor
    replies.put("done")


def test_a_tensor_reaches_another_process_after_its_pending_work(monkeypatch):
    monkeypatch.syspath_prepend(os.path.dirname(__file__))
    context = torch.multiprocessing.get_context("spawn")
    requests, replies = context.Queue(), context.Queue()
    child = context.Process(target=double, args=(requests, replies), daemon=True)
    child.start()
    assert replies.get(timeout=120) == "ready"
    source, tensor = NUMBERS.cuda(), torch.zeros_like(NUMBERS, device="cuda")
    torch.cuda._sleep(20 * TENTH_OF_A_SECOND)
    requests.put(tensor.copy_(source))
    assert replies.get(timeout=60) == "done"
    child.join()
    assert tensor.cpu().equal(NUMBERS * 2)
