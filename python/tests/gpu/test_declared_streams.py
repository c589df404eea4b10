"""A block is dropped while another stream has yet to read it, and is then overwritten."""

import pytest
import weir

SIZE = 16 << 20


def adapter(name, request):
    """How to allocate, and how to declare a stream."""
    if name == "buffer":
        return lambda: weir.Buffer(SIZE), weir.Buffer.record_stream
    framework = request.getfixturevalue(name)
    if name == "torch":
        allocate = lambda: framework.empty(SIZE, dtype=framework.uint8, device="cuda")  # noqa: E731
        return allocate, framework.Tensor.record_stream
    if name == "cupy":
        return lambda: framework.empty(SIZE, "u1")[:], weir.cupy.record_stream
    if name == "numba_cuda":
        return lambda: framework.device_array(SIZE, "u1")[:], weir.numba.record_stream
    return lambda: framework.DeviceBuffer(size=SIZE), weir.rmm.record_stream


@pytest.mark.parametrize("declared", [True, False])
@pytest.mark.parametrize("name", ["torch", "cupy", "numba_cuda", "rmm", "buffer"])
def test_only_a_declared_reader_is_safe_from_reuse(torch, request, name, declared):
    allocate, record_stream = adapter(name, request)
    seen = torch.zeros(SIZE, dtype=torch.uint8, device="cuda")
    reader = torch.cuda.Stream()
    # Loading a kernel can wait for the device, which would hide the race.
    torch.cuda._sleep(1)
    seen.fill_(0)

    with weir.using_resource(weir.DevicePool(max_size=SIZE)):
        block = allocate()
        view = torch.as_tensor(block, device="cuda").fill_(1)
        torch.cuda.synchronize()
        with torch.cuda.stream(reader):
            torch.cuda._sleep(800_000_000)
            seen.copy_(view)
        if declared:
            record_stream(block, reader)
        del block, view
        torch.as_tensor(allocate(), device="cuda").fill_(2)
        torch.cuda.synchronize()
    assert seen.unique().tolist() == [1 if declared else 2]
