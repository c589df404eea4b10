"""CuPy's default pools and its hooks, beside what CuPy's own pool gives."""

import pytest
import weir

MIB = 1 << 20


@pytest.fixture(params=["CuPy", "Weir"])
def either(request, cupy, current):
    if request.param == "Weir":
        return cupy.get_default_memory_pool()
    pool = cupy.cuda.MemoryPool()
    cupy.cuda.set_allocator(pool.malloc)
    return pool


def test_the_counters_follow_the_arrays(cupy, either):
    small, large = cupy.empty(1, "u1"), cupy.empty(8 * MIB, "u1")
    assert either.used_bytes() == 8 * MIB + 512
    del small, large
    assert either.used_bytes() == 0
    assert either.total_bytes() == either.free_bytes()
    either.free_all_blocks()
    assert (either.total_bytes(), either.n_free_blocks()) == (0, 0)


def test_what_goes_back_to_weir_is_no_longer_cupys(cupy, current):
    default = cupy.get_default_memory_pool()
    array = cupy.empty(MIB, "u1")
    assert default.total_bytes() == MIB
    del array
    assert (default.total_bytes(), default.free_bytes(), default.n_free_blocks()) == (0, 0, 0)
    assert current.statistics().cached_bytes >= MIB


def test_the_default_pools_lead_back_to_cupys_own(cupy, current):
    weir.cupy.install(pinned=(pinned := weir.PinnedPool()))
    default, default_pinned = cupy.get_default_memory_pool(), cupy.get_default_pinned_memory_pool()
    cupy.cuda.set_allocator(default.malloc)
    cupy.cuda.set_pinned_memory_allocator(default_pinned.malloc)
    kept = cupy.empty(512, "u1"), default.malloc(size=512), cupy.cuda.alloc_pinned_memory(1)
    assert default.used_bytes() == 1024
    assert current.statistics().held_bytes == pinned.statistics().held_bytes == 0
    del kept
    assert (default.free_bytes(), default_pinned.n_free_blocks()) == (1024, 1)
    default.free_all_blocks()
    default_pinned.free_all_blocks()
    assert default.total_bytes() == default_pinned.n_free_blocks() == 0


def test_the_limit_binds_cupys_arrays_alone(cupy, either, current):
    others = weir.Buffer(8 * MIB, current)
    either.set_limit(size=MIB)
    kept = cupy.empty(MIB - 512, "u1")
    with pytest.raises(cupy.cuda.memory.OutOfMemoryError, match="limit set to: 1,048,576 bytes"):
        cupy.empty(513, "u1")
    assert cupy.empty(512, "u1").size == 512
    with pytest.raises(ValueError, match="out of range"):
        either.set_limit(fraction=2)
    assert either.get_limit() == MIB
    either.set_limit()
    assert cupy.empty(others.size, "u1").size > kept.size


def test_the_limit_is_read_from_the_environment(cupy, run_python):
    code = """
        import cupy, pytest, weir
        weir.cupy.install()
        with pytest.raises(cupy.cuda.memory.OutOfMemoryError, match="limit set to: 4,096 bytes"):
            cupy.empty(4097, "u1")
    """
    run_python(code, CUPY_GPU_MEMORY_LIMIT="4096")


def test_hooks_hear_of_each_allocation_and_free(cupy, either):
    events = []
    steps = [
        f"{call}_{when}process" for call in ("malloc", "alloc", "free") for when in ("pre", "post")
    ]
    methods = {step: lambda _, step=step, **facts: events.append((step, facts)) for step in steps}
    with type("Hook", (cupy.cuda.MemoryHook,), methods)():
        array = cupy.empty(8 * MIB - 1, "u1")
        ptr, identity = {"mem_ptr": array.data.ptr}, {"pmem_id": id(array.data.mem)}
        del array
        first, events[:] = events[:], []
        cupy.empty(1)
    cupy.empty(1)
    block, size = {"device_id": 0, "mem_size": 8 * MIB}, {"size": 8 * MIB - 1}
    assert first == [
        ("malloc_preprocess", block | size),
        ("alloc_preprocess", block),
        ("alloc_postprocess", block | ptr),
        ("malloc_postprocess", block | size | ptr | identity),
        ("free_preprocess", block | ptr | identity),
        ("free_postprocess", block | ptr | identity),
    ]
    assert [step for step, _ in events] == [*steps[:2], *steps[4:]]


def test_freeing_all_blocks_trims_the_pool_behind_any_adaptors(cupy, pool):
    weir.set_current_resource(weir.StatisticsAdaptor(pool))
    cupy.empty(64 * MIB, "u1")
    assert pool.statistics().held_bytes >= 64 * MIB
    cupy.get_default_memory_pool().free_all_blocks()
    assert pool.statistics().held_bytes == 0


def test_a_resource_that_is_no_pool_has_nothing_free(cupy):
    weir.set_current_resource(weir.DriverPool())
    array, default = cupy.empty(512, "u1"), cupy.get_default_memory_pool()
    default.free_all_blocks()
    assert (default.total_bytes(), default.n_free_blocks()) == (array.size, 0)


def test_the_default_pinned_pool_stands_for_the_given_resource(cupy):
    weir.cupy.install(pinned=(pinned := weir.PinnedPool()))
    default = cupy.get_default_pinned_memory_pool()
    default.free_all_blocks()
    memory = cupy.cuda.alloc_pinned_memory(MIB)
    memoryview(memory)[MIB - 1] = 1
    assert pinned.find_block(memory.ptr) == (memory.ptr, MIB)
    del memory
    assert pinned.statistics().held_bytes >= MIB
    default.free_all_blocks()
    assert pinned.statistics().held_bytes == 0


def test_after_a_late_install_the_default_pool_also_answers_for_cupys_own(cupy, run_python):
    code = """
        import cupy, weir
        own, early = cupy.get_default_memory_pool(), cupy.empty(512, "u1")
        weir.cupy.install()
        default, late = cupy.get_default_memory_pool(), cupy.empty(512, "u1")
        assert (default.used_bytes(), own.used_bytes()) == (1024, 512)
        del early, late
        default.free_all_blocks()
        assert default.total_bytes() == own.total_bytes() == 0
    """
    run_python(code)
