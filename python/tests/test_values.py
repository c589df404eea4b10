"""Every setting reads a size, a duration or a switch as the options do."""

import datetime
import math
import time

import numpy as np
import pytest
import weir
from weir import MemoryType

MIB, GIB = 1 << 20, 1 << 30
UNLIMITED, INT64_MAX = 2**64 - 1, 2**63 - 1


def changed(target, name, value):
    setattr(target, name, value)
    return getattr(target, name)


def limit_of(br):
    return br.memory_available(MemoryType.DEVICE)


DEVICE_SIZES = {
    "max_size": lambda v: weir.DevicePool(max_size=v).max_size,
    "max_size later": lambda v: changed(weir.DevicePool(), "max_size", v),
    "max_size on slabs": lambda v: weir.SlabPool(weir.DeviceResource(), max_size=v).max_size,
    "limit": lambda v: weir.LimitAdaptor(weir.DeviceResource(), v).limit,
    "limit later": lambda v: changed(weir.LimitAdaptor(weir.ManagedResource(), 0), "limit", v),
    "memory limit": lambda v: limit_of(
        weir.BufferResource(weir.DeviceResource(), memory_limits={MemoryType.DEVICE: v})
    ),
    "spill_device_limit": lambda v: weir.device_limit_from_options({"spill_device_limit": v}),
}
HOST_SIZES = {
    "max_size": lambda v: weir.PinnedPool(max_size=v).max_size,
    "limit": lambda v: weir.LimitAdaptor(weir.HostResource(), v).limit,
    "max_pool_size": lambda v: weir.BufferResource(
        weir.DeviceResource(), weir.PinnedPoolProperties(max_pool_size=v)
    ).memory_available(MemoryType.PINNED_HOST),
    "pinned_max_pool_size": lambda v: weir.get_option(
        {"pinned_max_pool_size": v}, "pinned_max_pool_size"
    ),
}
SIZES = [
    *(pytest.param(name, read, MemoryType.DEVICE, id=name) for name, read in DEVICE_SIZES.items()),
    *(pytest.param(name, read, MemoryType.HOST, id=name) for name, read in HOST_SIZES.items()),
]


@pytest.mark.parametrize(("name", "read", "memory"), SIZES)
def test_every_size_has_one_reading(cuda, name, read, memory):
    total = weir.memory_total(memory)
    for value, expected in [
        ("2GiB", 2 * GIB),
        ("16Gi", 16 * GIB),
        (2.048e9, 2_048_000_000),
        (np.float64(GIB), GIB),
        ("1_024_000_000", 1_024_000_000),
        ("80%", 0.8 * total),
        ("2.4%", 0.024 * total),
        (0.25, 0.25 * total),
        ("0.5", 0.5 * total),
        (1.0, total),
    ]:
        # Some are rounded down to a block, and a pool's capacity to a page.
        slack = 2 * MIB if name == "max_pool_size" else 256
        assert -1 <= expected - read(value) < slack, value
    assert read("none") in (None, UNLIMITED, INT64_MAX) or name == "pinned_max_pool_size"
    for value, cause in [
        ("2G", "ambiguous"),
        ("1,5GB", "comma"),
        (-0.5, "negative"),
        (True, "a size"),
    ]:
        with pytest.raises(weir.InvalidArgumentError, match=f"{name.split()[0]}.*{cause}"):
            read(value)


def test_the_total_is_the_cards_and_one_is_one_byte(cuda):
    assert weir.memory_total(MemoryType.DEVICE) == weir.device_memory()[1]
    assert [weir.parse_size(value, 1000) for value in (1, "1", 1.0, "1.0")] == [1, 1, 1000, 1000]


def test_the_other_sizes_take_text(cuda):
    pool = weir.DevicePool(
        initial_size="32MiB", release_threshold="50%", page_size="4Mi", headroom="1%"
    )
    assert (pool.statistics().held_bytes, pool.statistics().page_size) == (32 * MIB, 4 * MIB)
    assert pool.trim("16MiB") == 16 * MIB
    small, large = (weir.LimitAdaptor(pool, None, granularity="1KiB") for _ in range(2))
    aligned = weir.AlignmentAdaptor(large, "1MiB", threshold="2kB")
    routed = weir.RoutingAdaptor(small, aligned, "1kB")
    buffers = [weir.Buffer(size, routed) for size in (1000, 1001, 2000)]
    assert (small.live_bytes, large.live_bytes, buffers[2].ptr % MIB) == (1024, 3072, 0)
    manager = weir.BufferResource(pool, periodic_spill_check="off").spill_manager
    manager.add_spill_function(lambda wanted: wanted)
    assert manager.spill("1KiB") == 1024


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"page_size": "50%"}, "page_size is '50%'; a fraction or percentage has no meaning"),
        ({"headroom": "none"}, "headroom is 'none'; it must be a size"),
        ({"max_size": 0}, "max_size: .* use None for no limit"),
        ({"max_size": "0%"}, "max_size: .* use None for no limit"),
        ({"max_size": math.nan}, "max_size is nan; it must be a size"),
        ({"idle_timeout": -1}, "idle_timeout is -1; it must not be negative"),
        ({"compact": "perhaps"}, "compact is 'perhaps'; it must be true"),
    ],
)
def test_a_refusal_has_pythons_spelling(cuda, settings, message):
    with pytest.raises(weir.InvalidArgumentError, match=message):
        weir.DevicePool(**settings)


def test_a_bad_code_is_named_as_pythons_enum(pool):
    with pytest.raises(ValueError, match=r"7 is not a weir\.MemoryType"):
        weir.BufferResource(pool).memory_available(7)


@pytest.mark.parametrize("value", [0.25, "0.25", "250 ms", datetime.timedelta(milliseconds=250)])
def test_every_duration_has_one_reading(pool, value):
    assert weir.parse_duration(value) == 0.25
    assert weir.periodic_spill_check_from_options({"periodic_spill_check": value}) == 0.25
    br = weir.BufferResource(pool, memory_limits={MemoryType.DEVICE: 1}, periodic_spill_check=value)
    with br.reserve(MemoryType.DEVICE, 1, allow_overbooking="no")[0]:
        start = time.monotonic()
        assert br.reserve(MemoryType.DEVICE, 1, allow_overbooking="no", timeout=value)[0].size == 0
        assert time.monotonic() - start >= 0.25


def test_a_switch_as_text_is_not_true_for_being_text(cuda):
    assert weir.DevicePool(backing="slabs", compact="false").backing == "slabs"
    assert [weir.Statistics(enable=word).enabled for word in ("0", "", "On")] == [
        False,
        False,
        True,
    ]
    tracked = weir.TrackingAdaptor(weir.HostResource(), capture_stacks="off")
    kept = weir.Buffer(1, tracked)
    assert [(block.ptr, block.stack) for block in tracked.outstanding()] == [(kept.ptr, None)]


@pytest.mark.parametrize("word", ["0", "off", " False "])
def test_debugging_can_be_switched_off(monkeypatch, word):
    monkeypatch.setenv("WEIR_DEBUG", word)
    assert weir.SlabPool(weir.HostResource()).statistics().held_bytes == 0
    monkeypatch.setenv("WEIR_DEBUG", "1")
    with pytest.raises(ValueError, match="name the aids"):
        weir.SlabPool(weir.HostResource())


def test_a_share_of_host_memory_needs_no_gpu(run_python):
    code = "import weir; assert weir.LimitAdaptor(weir.HostResource(), '50%').limit > 1 << 20"
    run_python(code, CUDA_VISIBLE_DEVICES="-1", WEIR_SIM_DEVICES="0")
