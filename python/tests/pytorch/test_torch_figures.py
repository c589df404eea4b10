"""Statistics, snapshots and the profiler."""

import json
import pickle
import random
from collections import Counter

import pytest
import weir

MIB = 1 << 20


def sums_of(segments):
    sums = Counter()
    for segment in segments:
        assert sum(block["size"] for block in segment["blocks"]) == segment["total_size"]
        sums["reserved_bytes"] += segment["total_size"]
        for block in segment["blocks"]:
            if block["state"] == "active_allocated":
                sums["allocation"] += 1
                sums["allocated_bytes"] += block["size"]
                sums["requested_bytes"] += block["requested_size"]
    return sums


def mapped_by(trace):
    """Replays a whole history, in which every block must lie in memory that is there."""
    grain, there = 2 * MIB, set()
    for entry in trace:
        start = entry.get("addr", 0)
        grains = set(range(start // grain, -(-(start + entry["size"]) // grain)))
        if entry["action"] in ("segment_map", "segment_alloc"):
            assert not grains & there
            there |= grains
        elif entry["action"] in ("segment_unmap", "segment_free"):
            assert grains <= there
            there -= grains
        elif entry["action"] in ("alloc", "free_completed"):
            assert grains <= there
    return len(there) * grain


@pytest.mark.parametrize("seed", range(3))
def test_statistics_snapshots_and_history_agree_with_each_other_and_the_pool(
    torch, block, pool, seed
):
    rng, tensors, peaks = random.Random(seed), [], Counter()
    streams, private = [torch.cuda.current_stream(), torch.cuda.Stream()], torch.cuda.MemPool()
    pool.max_size = 160 * MIB
    torch.cuda.memory._record_memory_history(stacks="python")
    for _ in range(250):
        choice, size = rng.random(), rng.randrange(1, rng.choice((2000, MIB, 24 * MIB)))
        if choice < 0.55:
            with torch.cuda.stream(rng.choice(streams)):
                try:
                    if choice < 0.08:
                        with torch.cuda.use_mem_pool(private):
                            tensors.append(block(size // 4 + 1))
                    else:
                        tensors.append(block(size))
                except torch.OutOfMemoryError:
                    del tensors[::2]
        elif choice < 0.95:
            tensors = rng.sample(tensors, max(len(tensors) - 1, 0))
        elif choice < 0.98:
            torch.cuda.empty_cache()
        else:
            torch.cuda.reset_peak_memory_stats()
            peaks.clear()

        stats, sums = torch.cuda.memory_stats(), sums_of(torch.cuda.memory_snapshot())
        peaks |= sums
        for kind in "allocation", "allocated_bytes", "requested_bytes", "reserved_bytes":
            tally = {
                field: stats[f"{kind}.all.{field}"] for field in ("allocated", "freed", "peak")
            }
            assert stats[f"{kind}.all.current"] == sums[kind] == tally["allocated"] - tally["freed"]
            assert sums[kind] == sum(stats[f"{kind}.{n}_pool.current"] for n in ("small", "large"))
            assert tally["peak"] == peaks[kind]
        assert sums["requested_bytes"] == sum(tensor.numel() for tensor in tensors)
        assert sums["reserved_bytes"] == pool.statistics().held_bytes

    trace = torch.cuda.memory._snapshot()["device_traces"][0]
    assert mapped_by(trace) == torch.cuda.memory_reserved()
    assert [entry["time_us"] for entry in trace][-1] > 1_700_000_000_000_000


def test_block_statistics_equal_those_of_pytorchs_own_allocator(run_python):
    code = """
        import json, sys, torch, weir
        if sys.argv[1] == "weir":
            weir.torch.install()
        sizes = 1, 513, 1 << 20, 12 << 20, 100 << 20
        tensors = [torch.empty(n, dtype=torch.uint8, device="cuda") for n in sizes]
        del tensors[1], tensors[-1]
        print(json.dumps([torch.cuda.memory_stats(), len(torch.cuda.memory_summary())]))
    """
    (ours, text), (theirs, _) = (json.loads(run_python(code, m).stdout) for m in ("weir", "own"))
    assert ours.keys() == theirs.keys() and text > 0
    kinds = "allocation.", "active.", "allocated_bytes", "active_bytes", "requested_bytes"
    for key in ours:
        assert ours[key] == theirs[key] or not key.startswith(kinds), key


def test_totals_start_again_at_a_reset(torch, block):
    with torch.cuda.use_mem_pool(private := torch.cuda.MemPool()):
        kept = block(MIB), private
    block(4 * MIB)
    torch.cuda.reset_accumulated_memory_stats()
    totals = ".allocated", ".freed", "num_device_alloc"
    assert not any(n for key, n in torch.cuda.memory_stats().items() if key.endswith(totals))
    del kept
    assert torch.cuda.memory_stats()["allocated_bytes.all.freed"] == MIB


def test_torch_accelerator_has_the_same_figures(torch, block, since):
    since(9)
    kept = block(MIB)
    block(2 * MIB)
    assert torch.accelerator.memory_allocated() == kept.numel()
    assert torch.accelerator.max_memory_allocated() == 3 * MIB
    torch.accelerator.reset_peak_memory_stats()
    assert torch.cuda.max_memory_allocated() == MIB
    assert torch.accelerator.memory_reserved() == torch.cuda.memory_reserved() > 0


def test_the_peak_covers_two_pools_and_a_resource_that_is_no_pool(torch, block, pool):
    tensors = [block(16 * MIB)]
    with weir.using_resource(weir.DevicePool()) as other:
        tensors.append(block(32 * MIB))
    with weir.using_resource(weir.StatisticsAdaptor(weir.DeviceResource())):
        tensors.append(block(1000))
    held = pool.statistics().held_bytes + other.statistics().held_bytes + 1024
    assert sums_of(torch.cuda.memory_snapshot())["reserved_bytes"] == held
    tensors.clear()
    torch.cuda.empty_cache()
    assert (torch.cuda.memory_reserved(), torch.cuda.max_memory_reserved()) == (0, held)


def test_a_snapshot_has_stacks_and_opens_in_the_viewer(torch, block, tmp_path):
    from torch.cuda import _memory_viz as viewer

    def make_weights():
        return block(10 * MIB)

    torch.cuda.memory._record_memory_history(stacks="python")
    weights = make_weights()
    torch.cuda.memory._dump_snapshot(tmp_path / "snapshot.pickle")
    snapshot = pickle.loads((tmp_path / "snapshot.pickle").read_bytes())
    blocks = [block for segment in snapshot["segments"] for block in segment["blocks"]]
    (live,) = (block for block in blocks if block["address"] == weights.data_ptr())
    (entry,) = (entry for entry in snapshot["device_traces"][0] if entry["action"] == "alloc")
    for described in live, entry:
        assert "make_weights" in [frame["name"] for frame in described["frames"]]
    assert "total_allocated: 10.0MiB" in viewer.segsum(snapshot)
    assert viewer.trace_plot(snapshot).startswith("\n<!DOCTYPE html>")


def test_the_history_keeps_its_last_entries_and_skips_what_it_is_told_to(torch, block, since):
    since(11)
    torch.cuda.memory._record_memory_history(max_entries=4, skip_actions=["free_requested"])
    torch.cuda.memory._set_memory_metadata("step 7")
    for size in 1000, 2000, 3000:
        block(size)
    torch.cuda.memory._set_memory_metadata("")
    trace = torch.cuda.memory._snapshot()["device_traces"][0]
    assert [(entry["action"], entry["size"], entry["user_metadata"]) for entry in trace] == [
        (action, size, "step 7") for size in (2000, 3000) for action in ("alloc", "free_completed")
    ]


def test_a_live_tensor_has_its_traceback_and_annotations(torch, block, since):
    since(14)
    torch.cuda.memory._record_memory_history(stacks="python")
    tensor = block(MIB)
    assert torch.cuda.memory._allocation_traceback(tensor.data_ptr())[0]["name"] == "<lambda>"
    torch.cuda.memory._annotate_tensor(tensor, "weights")
    last = torch.cuda.memory._snapshot()["device_traces"][0][-1]
    assert (last["action"], last["user_metadata"]) == ("annotate", "weights")


def test_the_profiler_sees_the_bytes(torch, block):
    activities = [torch.profiler.ProfilerActivity.CPU]
    with torch.profiler.profile(activities=activities, profile_memory=True) as profile:
        kept = block(64 * MIB)
    usage = {event.key: event.self_device_memory_usage for event in profile.key_averages()}
    assert usage["aten::empty"] == kept.numel()
