"""Statistics, memory records and options under RapidsMPF's names."""

import copy
import json
import pickle

import pytest
import weir
from weir import BufferResource, Formatter, MemoryType, Statistics


def with_figures(**figures):
    statistics = Statistics(enable=True)
    for name, values in figures.items():
        for value in values:
            statistics.add_stat(name, value)
    return statistics


def test_a_buffer_resource_always_gives_the_same_statistics(pool):
    given = Statistics.disabled()
    assert BufferResource(pool, statistics=given).statistics is given
    br = BufferResource.from_options(pool)
    assert br.statistics == br.statistics != given
    assert not given.enabled


@pytest.mark.parametrize(
    ("formatter", "names", "line"),
    [
        (Formatter.Default, ["size"], "4096, 2048 on average"),
        (Formatter.Bytes, ["size"], "4 KiB, 2 KiB on average"),
        (Formatter.Duration, ["time"], "2.00s, 1.00s on average"),
        (Formatter.HitRate, ["hit"], "1 hits in 2"),
        (Formatter.MemoryThroughput, ["size", "time", "hit"], "4 KiB in 2.00s (2 KiB/s)"),
    ],
)
def test_a_report_entry_replaces_the_rows_of_its_figures(formatter, names, line):
    statistics = with_figures(size=[1024, 3072], time=[0.5, 1.5], hit=[1, 0], other=[1])
    statistics.add_report_entry("entry", names, formatter)
    statistics.add_report_entry("entry", ["other"], Formatter.Default)
    rows = [row.split()[0] for row in statistics.report().splitlines()]
    assert f"entry: {line}" in statistics.report()
    assert "other" in rows and not set(names) & set(rows)
    statistics.clear()
    assert "entry: no data" in statistics.report()


def test_a_report_entry_needs_as_many_figures_as_its_formatter_shows():
    with pytest.raises(ValueError, match="3 figure"):
        with_figures().add_report_entry("entry", ["one"], Formatter.MemoryThroughput)


def test_merging_adds_figures_and_refuses_entries_that_differ():
    first, second = with_figures(a=[-1, -5]), with_figures(a=[-2], b=[7])
    merged = Statistics.merge([first, second, Statistics.disabled()])
    assert merged.enabled
    assert merged.to_dict() == {
        "a": {"count": 3, "value": -8, "max": -1},
        "b": second.get_stat("b"),
    }
    first.add_report_entry("entry", ["a"], Formatter.Bytes)
    second.add_report_entry("entry", ["b"], Formatter.Bytes)
    with pytest.raises(ValueError, match="entry"):
        Statistics.merge([first, second])
    with pytest.raises(ValueError, match="no statistics"):
        Statistics.merge([])


@pytest.mark.parametrize(
    "duplicate", [Statistics.copy, copy.deepcopy, lambda s: pickle.loads(pickle.dumps(s))]
)
def test_a_duplicate_is_exact_and_independent(duplicate):
    original = with_figures(a=[0.1, 0.2])
    original.add_report_entry("entry", ["a"], Formatter.Duration)
    other = duplicate(original)
    assert (other.to_dict(), other.report()) == (original.to_dict(), original.report())
    other.add_stat("a", 1)
    assert original.get_stat("a")["count"] == 2
    assert not duplicate(Statistics.disabled()).enabled


def test_other_bytes_are_not_deserialized():
    with pytest.raises(ValueError, match="not serialized"):
        Statistics.deserialize(b"{}")


def test_json_goes_to_a_string_or_a_file(tmp_path):
    statistics = with_figures(a=[2])
    statistics.write_json(tmp_path / "out")
    assert (tmp_path / "out").read_text() == statistics.write_json_string()
    assert json.loads(statistics.write_json_string())["statistics"] == statistics.to_dict()


def test_a_profile_has_the_record_that_counting_by_hand_gives(pool):
    mr, statistics = BufferResource(pool).device_mr_adaptor(), with_figures()
    expected = weir.ScopedMemoryRecord()
    with statistics.memory_profiling(None, "nothing"), statistics.memory_profiling(mr, "load"):
        for size in (300, 100):
            mr.deallocate(mr.allocate(size), size)
            expected.record_allocation(size)
            expected.record_deallocation(size)
    [(name, profile)] = statistics.get_memory_records().items()
    assert (name, profile.num_calls, profile.global_peak) == ("load", 1, 300)
    assert profile.scoped == expected == mr.get_main_record()
    assert (expected.peak(), expected.total(), expected.current()) == (300, 400, 0)
    assert (expected.num_total_allocs(), expected.num_current_allocs()) == (2, 0)


def test_each_helper_reads_its_option(cuda, monkeypatch):
    monkeypatch.setenv("WEIR_STATISTICS", "on")
    assert Statistics.from_options().enabled
    assert not Statistics.from_options({"statistics": False}).enabled
    assert weir.device_limit_from_options({"spill_device_limit": "1 KB"}) == 768
    assert weir.periodic_spill_check_from_options({"periodic_spill_check": "5ms"}) == 0.005
    assert weir.periodic_spill_check_from_options({"periodic_spill_check": "off"}) is None
    with pytest.raises(ValueError, match="num_streams"):
        weir.stream_pool_from_options({"num_streams": 0})


def test_a_buffer_resource_uses_the_stream_pool_that_it_is_given(pool):
    streams = weir.stream_pool_from_options({"num_streams": 3})
    assert BufferResource(pool, stream_pool=streams).stream_pool is streams
    assert len({streams.get_stream().handle for _ in range(6)}) == streams.get_pool_size() == 3
    with pytest.raises(TypeError, match="stream_pool"):
        BufferResource(pool, stream_pool=3)


def test_opaque_usage_ends_its_reservation_even_after_an_error(pool):
    br = BufferResource(pool)
    reservation = br.reserve_or_fail(100, [MemoryType.DEVICE])
    with pytest.raises(KeyError), weir.opaque_memory_usage(reservation) as held:
        raise KeyError(held.size)
    assert br.memory_reserved(MemoryType.DEVICE) == 0
