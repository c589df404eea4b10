"""Registered streams, and the properties and statistics that tune a pool."""

import time

import pytest
import weir

MIB = 1 << 20


def test_a_registration_ends_with_its_block_and_leaves_nothing_unfenced(cuda, pool):
    with weir.registered_stream(cuda.stream(), never_captured=True) as stream:
        for _ in range(100):
            pool.free(pool.allocate(1000, stream), stream)
        busy = pool.statistics()
        assert 0 < busy.unfenced_claimed_bytes <= busy.unfenced_budget_bytes
        assert busy.forced_fences == 0
    assert pool.statistics().unfenced_claimed_bytes == 0


def test_a_default_stream_cannot_be_registered(cuda):
    with pytest.raises(ValueError, match="default stream"), weir.registered_stream(0):
        pass


def test_peaks_start_again_from_the_present(pool):
    kept = weir.Buffer(MIB, pool)
    weir.Buffer(8 * MIB, pool)
    assert pool.statistics().peak_live_bytes == 9 * MIB
    pool.reset_peaks()
    assert pool.statistics().peak_live_bytes == kept.size


@pytest.mark.parametrize(
    "make",
    [
        lambda: weir.DevicePool(idle_timeout=0.01),
        lambda: weir.PinnedPool(idle_timeout="10ms"),
        lambda: weir.SlabPool(weir.DeviceResource(), idle_timeout=0.01),
        lambda: weir.DevicePool(headroom=1 << 50),
    ],
)
def test_an_idle_timeout_and_a_headroom_give_pages_back(cuda, make):
    pool, deadline = make(), time.monotonic() + 30
    pool.deallocate_sync(pool.allocate_sync(16 * MIB), 16 * MIB)
    while pool.statistics().held_bytes:
        assert time.monotonic() < deadline
        time.sleep(0.01)
