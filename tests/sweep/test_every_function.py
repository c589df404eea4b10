"""Calls every function of weir.h with bad arguments, on a failing driver and in a forked child."""

import ctypes as c
import itertools
import os
import re
import signal
import subprocess
import sys
import time
import unittest
import warnings
from collections import Counter
from contextlib import contextmanager

from abi import CALLBACKS, CONSTANTS, FUNCTIONS, TYPES, blank, ctype, last_error, library
from world import World, driver, is_result, subjects

STATUS = {
    n: name.removeprefix("WEIR_ERROR_") for name, n in CONSTANTS.items() if "_ERROR_" in name
} | {0: "OK"}
OBJECTS = b"allocations pages mappings reservations pools events streams user_objects".split()

# The pointers to which the header gives a meaning for NULL, as "function parameter".
OPTIONAL = re.compile(
    r""".*\ (user_data|destructor|object|ptr|out_overbooking|pinned|label)
       |weir_\w+_pool_create\ properties | weir_pool_properties_get_\w+\ properties
       |weir_buffer_resource_(create|from_options_sharing)\ statistics
       |weir_(statistics_adaptor_(push|pop|close)_scope|memory_scope_pop|pool_trim)\ out
       |weir_memory_scope_pop\ statistics | weir_pool_pause\ directory
       |weir_(buffer_create_copy|current_resource_set)\ resource | weir_resource_get_property\ value
       |weir_buffer_destroy_on\ buffer | weir_pool_next_held_range\ from""",
    re.VERBOSE,
)
# The numbers whose extreme values no call can honour.
BOUNDED = re.compile(
    r"device|alignment|granularity|memory_type|handle_type|backing|formatter|\w*(offset|count)|(value|pattern)_size"
)
EXTREMES = {
    c.c_int32: [-(2**31), -2, 2**31 - 1],
    c.c_int64: [-(2**63), 2**63 - 1],
    c.c_uint64: [2**63, 2**64 - 4, 2**64 - 1],
    c.c_double: [float("nan"), float("inf")],
}
# How many calls fail, and with which code: one that no driver has, no memory, and a lost context.
FAILURES = [(1, 31337), (1, 2), (2**64 - 1, 709)]

counts = Counter()


def use_device_0():
    context = c.c_void_p()
    while driver.cuCtxPopCurrent_v2(None) == 0:
        pass
    assert (
        driver.cuDevicePrimaryCtxRetain(c.byref(context), 0) == driver.cuCtxSetCurrent(context) == 0
    )


def setUpModule():
    assert driver.cuInit(0) == 0
    for name, value in [(b"own_ipc", 1), (b"background", 0)]:
        driver.weir_sim_set(name, c.c_uint64(value))
    use_device_0()
    # Weir keeps one stream of its own for good.
    world = World("driver_pool")
    world.new_block("driver_pool")
    world.close()


def tearDownModule():
    print(f"\n{len(FUNCTIONS)} functions:", dict(counts), file=sys.stderr)


def objects():
    return {kind: driver.weir_sim_get(kind) for kind in OBJECTS}


def leaks(before):
    """The driver's objects that stay, after a trim and the background thread's turn."""
    for attempt in range(200):
        grown = {kind: n - before[kind] for kind, n in objects().items() if n > before[kind]}
        if not grown:
            break
        driver.cuCtxSynchronize()
        world = World("pool")
        world.call("weir_pool_trim", world.ref("pool"), 0, None)
        world.close()
        time.sleep(attempt * 1e-4)
    return grown


class Call:
    def __init__(self, function, subject):
        self.function, self.world = function, World(subject)
        self.arguments = self.world.arguments(function)

    def run(self, after=lambda: None):
        """Gives the status by name, or the value of a function that has no status."""
        results = [
            self.arguments[name]
            for name, kind in self.function.parameters.items()
            if is_result(name) and kind.endswith("**")
        ]
        results = [result.contents for result in results if result]
        result = self.function(*self.arguments.values())
        self.message = last_error()
        after()
        self.world.account(self.function, self.arguments, result)
        if self.function.result != "weir_status":
            return result
        assert STATUS[result] != "INTERNAL", self.message
        assert result == 0 or (self.message and not any(results)), self.message
        return STATUS[result]


class Sweep:
    """The tests of one function. A subclass is made for each."""

    function = None

    @contextmanager
    def call(self, case, subject=None):
        with self.subTest(case=case, on=subject):
            before, excused = objects(), driver.weir_sim_get(b"injected_releases")
            faults = driver.weir_sim_get(b"faults")
            call = Call(self.function, subject or subjects(self.function.name)[0])
            try:
                yield call
            finally:
                call.world.close()
            self.assertEqual(driver.weir_sim_get(b"faults"), faults)
            if driver.weir_sim_get(b"injected_releases") == excused:
                self.assertEqual(leaks(before), {})

    def refused(self, call, statuses=("INVALID_ARGUMENT",)):
        before = call.world.counters()
        self.assertIn(call.run(), statuses, call.message)
        self.assertEqual(call.world.counters(), before)

    def test_null_is_refused_or_has_a_meaning(self):
        for name, kind in self.function.parameters.items():
            if (
                kind.endswith("*")
                or kind in CALLBACKS
                or kind in ("weir_resource_ref", "weir_stream")
            ):
                counts["null arguments"] += 1
                with self.call(f"null {name}") as call:
                    call.arguments[name] = blank(kind) if kind == "weir_resource_ref" else None
                    if self.function.result != "weir_status":
                        result = call.run()
                        self.assertFalse(getattr(result, "vtable", result))
                    elif kind == "weir_stream" or OPTIONAL.fullmatch(
                        f"{self.function.name} {name}"
                    ):
                        call.run()
                    else:
                        self.refused(call)

    def test_extreme_numbers_are_refused_or_honoured(self):
        for name, kind in self.function.parameters.items():
            for value in EXTREMES.get(ctype(kind), ()):
                counts["extreme numbers"] += 1
                with self.call(f"{name} = {value}") as call:
                    call.arguments[name] = value
                    settable = self.function.name == "weir_pool_properties_set_device" and value > 0
                    if BOUNDED.fullmatch(name) and not settable:
                        self.refused(call)
                    else:
                        call.run()

    def test_a_struct_without_its_size_is_refused(self):
        for name, kind in self.function.parameters.items():
            if kind.endswith("*") and self.sized(kind[:-1]):
                counts["short structs"] += 1
                with self.call(f"short {name}") as call:
                    call.arguments[name].contents.struct_size = 0
                    self.refused(call)

    @staticmethod
    def sized(kind):
        return hasattr(TYPES.get(kind), "struct_size")

    def test_each_driver_call_can_fail(self):
        for subject, (count, code) in itertools.product(subjects(self.function.name), FAILURES):
            for skip in itertools.count():
                injected = driver.weir_sim_get(b"injected")
                with self.call(f"call {skip} gives {code}", subject) as call:
                    self.fail_once(call, skip, count, code)
                if driver.weir_sim_get(b"injected") == injected:
                    break
                counts["driver failures"] += 1

    def fail_once(self, call, skip, count, code):
        before, injected = call.world.counters(), driver.weir_sim_get(b"injected")
        driver.weir_sim_fail(None, c.c_uint64(skip), c.c_uint64(count), code)
        status = call.run(after=driver.weir_sim_stop_failing)
        use_device_0()
        if self.function.result == "weir_status" and status != "OK":
            self.assertGreater(driver.weir_sim_get(b"injected"), injected, call.message)
            self.assertIn(status, ("CUDA", "OUT_OF_MEMORY"), call.message)
            self.assertNotRegex(self.function.name, "deallocate|weir_free", call.message)
            self.assertEqual(call.world.counters(), before, call.message)
            self.assertEqual(call.run(), "OK", call.message)

    def test_a_forked_child_neither_blocks_nor_calls_the_driver(self):
        counts["forks"] += 1
        with (
            self.call("fork") as call,
            warnings.catch_warnings(category=DeprecationWarning, action="ignore"),
        ):
            if (child := os.fork()) == 0:
                signal.alarm(10)
                calls = driver.weir_sim_calls(None)
                result = self.function(*call.arguments.values())
                clear = self.function.result != "weir_status" or STATUS[result] in (
                    "OK",
                    "INVALID_STATE",
                )
                os._exit(2 if driver.weir_sim_calls(None) != calls else 0 if clear else 10 + result)
            self.assertEqual(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), 0)


class Header(unittest.TestCase):
    def test_the_sweep_has_every_function_that_the_library_exports(self):
        symbols = subprocess.check_output(["nm", "-D", "--defined-only", library._name], text=True)
        self.assertEqual(set(re.findall(r" T (weir_\w+)", symbols)), set(FUNCTIONS))


for each in FUNCTIONS.values():
    globals()[each.name] = type(each.name, (Sweep, unittest.TestCase), {"function": each})
