import dataclasses
import gc
import json
import sys
import threading
import weakref

import pytest
import weir
from weir import BufferResource, MemoryType, PinnedPoolProperties

MIB = 1 << 20
DEVICE, PINNED, HOST = MemoryType


@pytest.fixture
def br(pool):
    return BufferResource(
        pool,
        PinnedPoolProperties(),
        memory_limits={DEVICE: 4 * MIB},
        periodic_spill_check=None,
        statistics=weir.Statistics(enable=True),
    )


def device_buffer(br, size, stream=0):
    return br.make_buffer(size, stream, br.reserve(DEVICE, size, allow_overbooking=True)[0])


def test_pinned_memory_is_disabled_unless_it_is_configured(pool):
    br = BufferResource(pool)
    assert br.pinned_mr is None
    with pytest.raises(ValueError, match="pinned"):
        br.reserve(PINNED, 1, allow_overbooking=True)
    assert dataclasses.astuple(PinnedPoolProperties()) == (0, None, None)


@pytest.mark.parametrize("kind", ["PinnedMemoryResource", "MemoryReservation", "SpillManager"])
def test_parts_come_only_from_a_buffer_resource(kind):
    with pytest.raises(TypeError):
        getattr(weir, kind)()


def test_the_pinned_resource_keeps_its_buffer_resource_alive(cuda, pool):
    br = BufferResource(pool, pinned_pool_properties=PinnedPoolProperties(max_pool_size=4 * MIB))
    alive, pinned, stream = weakref.ref(br), br.pinned_mr, cuda.stream()
    del br
    gc.collect()
    assert isinstance(pinned, weir.PinnedMemoryResource)
    ptr = pinned.allocate(1000, stream)
    assert alive().pinned_mr.current_allocated == 1000
    pinned.deallocate(ptr, 1000, stream)
    with pytest.raises(MemoryError):
        pinned.allocate(5 * MIB, stream)
    del pinned
    gc.collect()
    assert alive() is None


@pytest.mark.parametrize(
    "take",
    [
        lambda br: br.host_mr,
        lambda br: weir.Buffer(1, br.device_mr),
        lambda br: br.reserve(HOST, 1, allow_overbooking=False)[0],
        lambda br: br.stream_pool.get_stream(),
        lambda br: weir.SpillableBuffer(device_buffer(br, 1)),
    ],
)
def test_everything_is_destroyed_with_the_last_part(pool, no_automatic_gc, take):
    def function(wanted):
        return 0

    br, alive = BufferResource(pool), weakref.ref(function)
    br.spill_manager.add_spill_function(function)
    part = take(br)
    del br, function
    assert alive()
    del part
    assert not alive()


def test_options_take_rapidsmpfs_keys_and_python_values(pool, monkeypatch):
    monkeypatch.setenv("WEIR_NUM_STREAMS", "3")
    options = {" Spill_Device_Limit ": "1 MiB", "pinned_memory": True, "statistics": 1}
    br = BufferResource.from_options(pool, options | {"periodic_spill_check": 1e-5})
    assert (br.memory_available(DEVICE), br.stream_pool.get_pool_size()) == (MIB, 3)
    assert br.pinned_mr.enabled
    assert br.statistics.enabled
    with pytest.raises(ValueError, match="spill_limit"):
        BufferResource.from_options(pool, {"spill_limit": "1GB"})
    with pytest.raises(ValueError, match="lots"):
        BufferResource.from_options(pool, {"spill_device_limit": "lots"})


def test_reservations_count_against_the_limit_until_they_go(br):
    first, over = br.reserve(DEVICE, 3 * MIB, allow_overbooking=False)
    assert (first.size, first.mem_type, first.br, over) == (3 * MIB, DEVICE, br, 0)
    refused, over = br.reserve(DEVICE, 2 * MIB, allow_overbooking=False, timeout=0.01)
    assert (refused.size, over) == (0, MIB)
    assert br.reserve_or_fail(2 * MIB, [DEVICE, HOST]).mem_type == HOST
    with first.split(MIB):
        assert br.release(first, MIB) == MIB
        assert br.memory_available_for_reservation(DEVICE) == 2 * MIB
    del first
    assert br.memory_reserved(DEVICE) == 0


def test_asking_too_much_of_a_reservation_changes_nothing(br, pool):
    reservation = br.reserve_or_fail(100, [DEVICE])
    for too_much in (
        lambda: br.release(reservation, 101),
        lambda: br.make_buffer(101, 0, reservation),
        lambda: br.reserve_or_fail(5 * MIB, [DEVICE]),
        lambda: br.reserve_device_memory_and_spill(5 * MIB, allow_overbooking=False),
    ):
        with pytest.raises(weir.ReservationError):
            too_much()
    with pytest.raises(ValueError, match="size"):
        br.reserve(DEVICE, 2**63, allow_overbooking=True)
    with pytest.raises(ValueError, match="another"):
        BufferResource(pool).release(reservation, 1)
    assert br.memory_reserved(DEVICE) == reservation.size == 100


def test_a_buffer_moves_between_types_of_memory(br):
    buffer = device_buffer(br, 4, br.stream_pool.get_stream())
    buffer.write(b"weir")
    br.move(buffer, br.reserve_or_fail(4, [PINNED]))
    assert (buffer.mem_type, br.memory_available(DEVICE)) == (PINNED, 4 * MIB)
    with buffer.host_view() as view:
        assert view == b"weir"
        with pytest.raises(BufferError):
            br.move(buffer, br.reserve_or_fail(4, [HOST]))


def test_spill_functions_run_by_priority_and_may_remove_themselves(br):
    calls, cache = [], [device_buffer(br, 4 * MIB)]

    def evict(wanted):
        calls.append(("low", wanted))
        br.spill_manager.remove_spill_function(identity)
        return cache.pop().size

    identity = br.spill_manager.add_spill_function(evict, 0)
    br.spill_manager.add_spill_function(lambda wanted: calls.append(("high", wanted)) or 0, 1)
    assert br.reserve_device_memory_and_spill(MIB, allow_overbooking=False).size == MIB
    assert br.spill_manager.spill(5) == 0
    assert calls == [("high", MIB), ("low", MIB), ("high", 5)]


@pytest.mark.parametrize(
    ("function", "error"), [(lambda n: 1 / 0, ZeroDivisionError), (lambda n: None, TypeError)]
)
def test_a_spill_functions_exception_reaches_whoever_asked_for_the_spill(br, function, error):
    br.spill_manager.add_spill_function(function)
    with pytest.raises(error):
        br.spill_manager.spill_to_make_headroom(5 * MIB)


def test_a_spill_functions_exception_on_weirs_thread_is_reported(pool, monkeypatch):
    reported = threading.Event()
    monkeypatch.setattr(
        sys, "unraisablehook", lambda seen: seen.exc_type is ZeroDivisionError and reported.set()
    )
    br = BufferResource(pool, memory_limits={DEVICE: -1})
    identity = br.spill_manager.add_spill_function(lambda wanted: 1 / 0)
    assert reported.wait(30)
    br.spill_manager.remove_spill_function(identity)


def test_dropping_a_buffer_resource_waits_for_a_spill_that_needs_the_gil(pool):
    inside, finished = threading.Event(), []

    def slow(wanted):
        inside.set()
        threading.Event().wait(0.05)
        finished.append(True)
        return 0

    br = BufferResource(pool, memory_limits={DEVICE: -1})
    br.spill_manager.add_spill_function(slow)
    assert inside.wait(30)
    del br
    assert finished


def test_spillable_buffers_keep_their_data_under_a_limit(br, cuda):
    stream, spillables = cuda.stream(), []
    for value in range(6):
        with br.reserve_device_memory_and_spill(2 * MIB, allow_overbooking=False) as reservation:
            buffer = br.make_buffer(2 * MIB, stream, reservation)
        buffer.fill(value)
        spillables.append(weir.SpillableBuffer(buffer))
    with pytest.raises(weir.InvalidStateError, match="spillable"):
        buffer.to_bytes()
    assert [spillable.mem_type for spillable in spillables] == [PINNED] * 4 + [DEVICE] * 2
    for value, spillable in enumerate(spillables):
        with spillable.acquire(stream) as memory:
            assert set(stream.read(memory.__cuda_array_interface__["data"][0], memory.size)) == {
                value
            }
        assert br.memory_available(DEVICE) >= 0


def test_no_reservation_is_granted_beyond_the_pinned_pools_cap(pool):
    br = BufferResource.from_options(pool, {"pinned_memory": True, "pinned_max_pool_size": "4MiB"})
    assert br.memory_available(PINNED) == 4 * MIB
    room = br.reserve_or_fail(64 * MIB, [PINNED, HOST])
    assert br.make_buffer(64 * MIB, 0, room).mem_type == HOST


def test_buffers_fill_all_four_tiers_and_come_back(pool, cuda, tmp_path):
    options = {"spill_device_limit": MIB, "spill_host_limit": "3MiB", "spill_directory": tmp_path}
    options |= {"pinned_memory": True, "pinned_max_pool_size": "2MiB", "spill_disk_limit": "8MiB"}
    br = BufferResource.from_options(pool, options | {"statistics": True})
    stream, parts = cuda.stream(), []
    for value in range(6):
        with br.reserve_device_memory_and_spill(MIB, allow_overbooking=False) as reservation:
            buffer = br.make_buffer(MIB, stream, reservation)
        buffer.fill(value)
        parts.append(weir.SpillableBuffer(buffer))
    locations = [part.location for part in parts]
    assert locations == ["disk", "disk", "host", "pinned", "pinned", "device"]
    assert (parts[0].mem_type, br.disk_used(), br.disk_available()) == (HOST, 2 * MIB, 6 * MIB)
    assert not list(tmp_path.iterdir())
    for value, part in enumerate(parts):
        part.prefetch()
        part.wait()
        assert (part.location, br.memory_in_flight(DEVICE)) == ("device", 0)
        with part.acquire(stream) as memory:
            assert stream.read(memory.ptr, memory.size) == bytes([value]) * MIB
    assert br.statistics.get_stat("copy-disk-to-device-bytes")["value"] >= 2 * MIB


def test_wait_raises_what_a_spill_in_the_background_met(br):
    part = weir.SpillableBuffer(device_buffer(br, MIB))
    br.set_memory_limit(PINNED, 0)
    br.set_memory_limit(HOST, 0)
    part.spill_async()
    with pytest.raises(MemoryError, match="host"):
        part.wait()
    br.set_memory_limit(HOST, MIB)
    part.spill_async()
    part.wait()
    assert part.location == "host"


def test_a_missing_spill_directory_is_refused(pool, tmp_path):
    with pytest.raises(ValueError, match=r"spill_directory.*Missing"):
        BufferResource.from_options(pool, {"spill_directory": tmp_path / "Missing"})


def test_statistics_report_pinned_memory_and_scopes(br):
    statistics = br.statistics
    with statistics.memory_profiling(br.device_mr, "load") as scope:
        device_buffer(br, 1000)
    weir.Buffer(2048, br.pinned_mr)
    statistics.add_stat("rows", 3)
    assert scope.peak_live_bytes == statistics.get_memory_records()["load"]["peak_bytes"] == 1000
    assert statistics.get_stat("alloc-device-bytes") == {"count": 1, "value": 1000, "max": 1000}
    assert json.loads(statistics.to_json())["statistics"]["rows"]["value"] == 3
    assert "rows" in statistics.list_stat_names()
    report = statistics.report(pinned_mr=br.pinned_mr, header="Rank 0:")
    assert report.startswith("Rank 0:")
    assert report.count("pinned") > statistics.report().count("pinned")
    with pytest.raises(KeyError):
        statistics.get_stat("columns")
    statistics.disable()
    assert statistics.report().strip() == "Statistics: disabled."
