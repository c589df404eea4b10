import contextlib
import csv
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import weir

MIB = 1 << 20


@pytest.fixture
def host():
    return weir.HostResource()


def test_a_limit_refuses_and_can_be_raised(host):
    limited = weir.LimitAdaptor(host, 1024)
    kept = weir.Buffer(1000, limited)
    with pytest.raises(MemoryError):
        limited.allocate(1)
    limited.limit = 2048
    assert (weir.Buffer(1, limited).size, limited.live_bytes, kept.size) == (1, 1024, 1000)
    assert limited.upstream is host


def test_a_block_is_found_and_freed_without_its_size(host):
    limited = weir.LimitAdaptor(host, 1024)
    ptr = limited.allocate(1000)
    assert limited.find_block(ptr + 999) == (ptr, 1000)
    limited.free(ptr)
    assert (limited.find_block(ptr), limited.live_bytes) == (None, 0)
    with pytest.raises(weir.InvalidArgumentError, match="not a live block"):
        limited.free(ptr)


def test_a_scope_counts_its_own_allocations(host):
    counted = weir.StatisticsAdaptor(host)
    kept = weir.Buffer(100, counted)
    with counted.scope() as scope:
        weir.Buffer(30, counted)
    assert scope == weir.AllocationCounters(0, 30, 30, 0, 1, 1)
    assert counted.counters().peak_live_bytes == kept.size + 30


def test_overlapping_scopes_each_have_their_own_result(host):
    counted = weir.StatisticsAdaptor(host)
    first, second = contextlib.ExitStack(), contextlib.ExitStack()
    large = first.enter_context(counted.scope())
    weir.Buffer(MIB, counted)
    small = second.enter_context(counted.scope())
    with ThreadPoolExecutor() as other_thread:
        other_thread.submit(lambda: weir.Buffer(1000, counted).size).result()
        other_thread.submit(first.close).result()
    weir.Buffer(10, counted)
    second.close()
    assert large == weir.AllocationCounters(0, MIB, MIB + 1000, 0, 1, 2)
    assert small == weir.AllocationCounters(0, 1000, 1010, 0, 1, 2)


def test_tracking_lists_the_outstanding_blocks(host):
    tracked = weir.TrackingAdaptor(host)
    with weir.allocation_label("веса"):
        with weir.allocation_label("scratch"):
            weir.Buffer(1, tracked)
        kept = weir.Buffer(100, tracked)
    weir.Buffer(200, tracked)
    assert tracked.outstanding() == [weir.TrackedBlock(kept.ptr, 100, 256, 0, None, "веса")]
    assert f"{kept.ptr:#x}: 100 B" in tracked.report()


def test_the_log_is_rmms_csv(host, tmp_path):
    path = tmp_path / "журнал 1.csv"
    logged = weir.LoggingAdaptor(host, path)
    weir.Buffer(100, logged)
    logged.flush()
    rows = csv.DictReader(path.read_text().splitlines())
    assert [(row["Action"], row["Size"]) for row in rows] == [("allocate", "100"), ("free", "100")]
    with pytest.raises(OSError, match="missing"):
        weir.LoggingAdaptor(host, Path(tmp_path, "missing", "log.csv"))
    with pytest.raises(ValueError, match="NUL"):
        weir.LoggingAdaptor(host, f"{path}\0.old")


def test_fallback_and_routing_choose_a_resource(host):
    first, second = weir.LimitAdaptor(host, 512), weir.LimitAdaptor(host, MIB)
    for chooser in weir.FallbackAdaptor(first, second), weir.RoutingAdaptor(first, second, 512):
        buffers = [weir.Buffer(size, chooser) for size in (512, 1024)]
        assert [first.live_bytes, second.live_bytes] == [buffer.size for buffer in buffers]
        buffers.clear()


def test_adaptors_stack_and_keep_properties(cuda):
    tagged = weir.PropertyAdaptor(weir.ManagedResource(0), "tier", b"hot")
    stack = weir.LockAdaptor(weir.PrefetchAdaptor(weir.AlignmentAdaptor(tagged, 1 << 16)))
    assert weir.Buffer(10, stack).ptr % (1 << 16) == 0
    assert (stack.get_property("tier", 3), stack.device) == (b"hot", 0)
    with pytest.raises(weir.MissingPropertyError, match="colour"):
        stack.get_property("colour", 0)
