import json
import os

import pytest
import weir

MIB = 1 << 20


@pytest.mark.parametrize("to", ["host", "disk"])
def test_a_buffer_comes_back_where_it_was(pool, to, tmp_path):
    data = os.urandom(3 * MIB + 5)
    buffer = weir.Buffer.from_bytes(data, pool)
    ptr = buffer.ptr
    pool.pause(to, directory=tmp_path if to == "disk" else None)
    assert pool.paused
    assert pool.statistics().held_bytes == 0
    assert json.loads(pool.snapshot())["paused"]
    pool.resume()
    assert not pool.paused
    assert (buffer.ptr, buffer.to_bytes()) == (ptr, data)


def test_a_paused_pool_refuses_what_needs_its_memory(pool):
    buffer = weir.Buffer(16, pool)
    pool.pause("discard")
    for call in (
        lambda: weir.Buffer(1, pool),
        buffer.to_bytes,
        buffer.copy,
        lambda: buffer.fill(1),
    ):
        with pytest.raises(weir.InvalidStateError, match="paused"):
            call()
    pool.resume()
    buffer.fill(7)
    assert buffer.to_bytes() == bytes([7] * 16)


def test_pinned_memory_stays_only_if_kept(simulator, pool):
    buffer = weir.Buffer(4 * MIB, pool)
    others = simulator.counter("pinned_bytes")
    for keep, stays in [(True, buffer.size), ("off", 0)]:
        pool.pause(keep=keep)
        pool.resume()
        assert simulator.counter("pinned_bytes") - others == stays


def test_a_bad_pause_is_refused_with_the_cause(pool, tmp_path):
    for arguments, error, cause in [
        ({"to": "tape"}, weir.InvalidArgumentError, "to must be one of"),
        ({"to": "disk"}, weir.InvalidArgumentError, "needs a directory"),
        ({"directory": tmp_path}, weir.InvalidArgumentError, "takes a directory"),
        ({"to": "disk", "directory": "a\0b"}, ValueError, "NUL"),
        ({"to": "disk", "directory": tmp_path / "absent"}, OSError, "absent"),
    ]:
        with pytest.raises(error, match=cause):
            pool.pause(**arguments)
        assert not pool.paused
    with pytest.raises(weir.UnsupportedError, match="slabs"):
        weir.DevicePool(backing="slabs").pause()
