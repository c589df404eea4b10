"""Valid arguments for any function of the header, chosen by each parameter's type and name."""

import ctypes as c
import os
import re
from functools import cached_property

from abi import CALLBACKS, CONSTANTS, FUNCTIONS, blank, last_error

BYTES = 4096

driver = c.CDLL("libcuda.so.1")
driver.weir_sim_get.restype = driver.weir_sim_calls.restype = c.c_uint64

DESTRUCTORS = {
    "weir_any_resource": "weir_any_resource_release",
    "weir_buffer": "weir_buffer_destroy",
    "weir_buffer_resource": "weir_buffer_resource_release",
    "weir_pool_properties": "weir_pool_properties_destroy",
    "weir_reservation": "weir_reservation_destroy",
    "weir_scratch": "weir_scratch_destroy",
    "weir_spillable": "weir_spillable_destroy",
    "weir_statistics": "weir_statistics_release",
    "char": "weir_string_free",
}
CONSUMERS = {
    "weir_buffer_destroy_on",
    "weir_spillable_create",
    "weir_spillable_into_buffer",
    *DESTRUCTORS.values(),
}

# How each kind of resource is made: a function, and its arguments before the result.
RESOURCES = {
    "pool": lambda w: ("weir_device_pool_create", None),
    "slabs": lambda w: ("weir_slab_pool_create", w.ref("device"), None),
    "pinned_pool": lambda w: ("weir_pinned_pool_create", None),
    "driver_pool": lambda w: ("weir_driver_pool_create", w.exportable),
    "imported": lambda w: ("weir_driver_pool_import", 0, c.byref(w.shared)),
    "host": lambda w: ("weir_host_resource_create",),
    "pinned": lambda w: ("weir_pinned_resource_create",),
    "device": lambda w: ("weir_device_resource_create", 0),
    "managed": lambda w: ("weir_managed_resource_create", 0),
    "prefetch": lambda w: ("weir_prefetch_adaptor_create", w.ref("managed")),
    "limit": lambda w: ("weir_limit_adaptor_create", w.ref("pool"), 1 << 30, 0),
    "statistics": lambda w: ("weir_statistics_adaptor_create", w.ref("pool")),
    "tracking": lambda w: ("weir_tracking_adaptor_create", w.ref("pool"), False),
    "logging": lambda w: ("weir_logging_adaptor_create", w.ref("pool"), b"/dev/null", False),
    "fallback": lambda w: ("weir_fallback_adaptor_create", w.ref("pool"), w.ref("device")),
}
# The kinds of resource that a function is called on; any other is called on a pool.
SUBJECTS = {
    r"(de)?allocate|free$|find_block|buffer_create$": [
        *(kind for kind in RESOURCES if kind != "imported"),
        "budget",
    ],
    r"buffer_(?!resource)": ["pool", "pinned_pool", "host"],
    r"driver_pool_import_block": ["imported"],
    r"driver_pool": ["driver_pool"],
    r"limit_adaptor|resource_get_upstream": ["limit"],
    r"statistics_adaptor": ["statistics"],
    r"tracking_adaptor": ["tracking"],
    r"logging_adaptor": ["logging"],
    r"pool_get_ipc|ipc_": ["slabs"],
    r"memory_|spillable_|statistics_(report|get_scope)": ["budget"],
}
# What must have happened before a function can succeed.
PREPARATIONS = {
    "weir_statistics_adaptor_pop_scope": "weir_statistics_adaptor_push_scope",
    "weir_statistics_adaptor_close_scope": "weir_statistics_adaptor_open_scope",
    "weir_memory_scope_pop": "weir_memory_scope_push",
    "weir_statistics_get": "weir_statistics_add",
    "weir_statistics_get_scope": "weir_memory_scope_pop",
    "weir_spillable_acquire": "weir_spillable_spill",
    "weir_spillable_prefetch": "weir_spillable_spill",
    "weir_spillable_give_back": "weir_spillable_acquire",
    "weir_buffer_resource_spill": "weir_spillable_size",
    "weir_pool_trim": "weir_deallocate",
    "weir_stream_unregister": "weir_stream_register",
    "weir_pool_enable_peer_access": "weir_allocate",
}
NUMBERS = {
    "bytes": BYTES,
    "count": 1,
    "scope": 1,
    "stream_count": 1,
    "pattern_size": 4,
    "value_size": 4,
    "spill_check_ns": -1,
}
SPECIAL = {
    ("weir_pool_properties_set_page_size", "bytes"): 2 << 20,
    ("weir_buffer_resize", "bytes"): 3 * BYTES,
    ("weir_buffer_reserve", "bytes"): 3 * BYTES,
    ("weir_pool_enable_peer_access", "device"): 1,
    ("weir_alignment_adaptor_create", "alignment"): 512,
    ("weir_resource_get_property", "name"): b"weir.device",
}
TEXTS = {
    "path": b"/dev/null",
    "keys": b"num_streams",
    "values": b"2",
    "text": b"1",
    "key": b"spill_device_limit",
    "serialized": b'{"enabled": true, "values": {}, "entries": {}}',
    "names": b"weir.stream_ordered",
}

SUCCEED = c.CFUNCTYPE(c.c_size_t)(lambda: 0)


def subjects(name):
    return next(
        (kinds for words, kinds in SUBJECTS.items() if re.match(f"weir_({words})", name)), ["pool"]
    )


class World:
    """The objects for one call. Each is made when first needed, and destroyed at the end."""

    def __init__(self, subject):
        self.subject = subject
        self.owned, self.cleanups, self.refs = [], [], {}
        self.memory = c.create_string_buffer(BYTES)

    def call(self, name, *arguments):
        assert FUNCTIONS[name](*arguments) == 0, f"{name}: {last_error()}"

    def get(self, name, *arguments):
        kind = FUNCTIONS[name].parameters["out"][:-1]
        out = blank(kind)
        self.call(name, *arguments, c.byref(out))
        self.adopt(kind, out)
        return getattr(out, "value", out)

    def adopt(self, kind, out):
        if kind.endswith("*") and kind[:-1] in DESTRUCTORS and out.value:
            self.owned.append((DESTRUCTORS[kind[:-1]], out.value))

    def close(self):
        for cleanup in reversed(self.cleanups):
            cleanup()
        for destructor, handle in reversed(self.owned):
            FUNCTIONS[destructor](handle)
        for name in {"stream", "other_stream"} & vars(self).keys():
            driver.cuStreamDestroy_v2(c.c_void_p(getattr(self, name)))

    def ref(self, kind):
        if kind == "budget":
            return FUNCTIONS["weir_buffer_resource_device_ref"](self.weir_buffer_resource)
        if kind not in self.refs:
            self.refs[kind] = FUNCTIONS["weir_any_resource_ref"](self.get(*RESOURCES[kind](self)))
        return self.refs[kind]

    def new_stream(self):
        stream = c.c_void_p()
        assert driver.cuStreamCreate(c.byref(stream), 1) == 0
        return stream.value

    stream = cached_property(new_stream)
    other_stream = cached_property(new_stream)

    def new_buffer(self):
        """A buffer with work in flight on another stream than the call's."""
        buffer = self.get(
            "weir_buffer_create", self.ref(self.subject), self.other_stream, 2 * BYTES, 0
        )
        self.call("weir_buffer_fill", buffer, b"x", 1)
        self.call("weir_buffer_resize", buffer, self.other_stream, BYTES)
        return buffer

    def new_block(self, kind):
        block = self.get("weir_allocate_sync", self.ref(kind), BYTES, 0)
        self.free_later(kind, block)
        return block

    def free_later(self, kind, block, size=BYTES, alignment=0):
        """It may have been freed by then, which is harmlessly refused."""
        self.cleanups.append(
            lambda: FUNCTIONS["weir_deallocate"](
                self.ref(kind), self.stream, block, size, alignment
            )
        )

    @cached_property
    def exportable(self):
        properties = self.get("weir_pool_properties_create")
        self.call(
            "weir_pool_properties_set_export_handle_type",
            properties,
            CONSTANTS["WEIR_EXPORT_POSIX_FD"],
        )
        return properties

    @cached_property
    def shared(self):
        shared = self.get("weir_driver_pool_export", self.ref("driver_pool"))
        self.cleanups.append(lambda: os.close(shared.fd))
        return shared

    @cached_property
    def weir_ipc_handle(self):
        if self.subject == "imported":
            return self.get(
                "weir_driver_pool_export_block",
                self.ref("driver_pool"),
                self.new_block("driver_pool"),
            )
        return self.get("weir_pool_get_ipc_handle", self.ref("slabs"), self.new_block("slabs"))

    @cached_property
    def weir_buffer_resource(self):
        return self.get(
            "weir_buffer_resource_create",
            self.ref("pool"),
            self.weir_pool_properties,
            -1,
            1,
            self.weir_statistics,
        )

    @cached_property
    def weir_reservation(self):
        out = c.c_void_p()
        self.call(
            "weir_buffer_resource_reserve",
            self.weir_buffer_resource,
            CONSTANTS["WEIR_MEMORY_PINNED_HOST"],
            BYTES,
            False,
            c.byref(out),
            None,
        )
        self.adopt("weir_reservation*", out)
        return out.value

    @cached_property
    def weir_spillable(self):
        buffer = self.get("weir_buffer_create", self.ref("budget"), self.other_stream, BYTES, 0)
        self.owned.pop()
        return self.get("weir_spillable_create", buffer)

    @cached_property
    def weir_resource_vtable(self):
        table = blank("weir_resource_vtable")
        table.allocate = table.deallocate = c.cast(SUCCEED, c.c_void_p)
        return table

    weir_shared_pool = property(lambda self: self.shared)
    weir_buffer = property(new_buffer)
    weir_any_resource = property(lambda self: self.get("weir_device_pool_create", None))
    weir_scratch = property(lambda self: self.get("weir_scratch_create", self.ref("pool")))
    weir_pool_properties = cached_property(lambda self: self.get("weir_pool_properties_create"))
    weir_statistics = cached_property(lambda self: self.get("weir_statistics_create", True))
    weir_resource_ref = property(lambda self: self.ref(self.subject))
    weir_memory_type = property(lambda self: c.c_int32(0))

    def argument(self, function, name, kind):
        if (function, name) in SPECIAL:
            return SPECIAL[function, name]
        if kind in CALLBACKS:
            return c.cast(SUCCEED, c.c_void_p)
        if kind == "weir_stream":
            return self.stream
        if kind == "weir_resource_ref":
            return self.ref(self.subject)
        if not kind.endswith("*"):
            return NUMBERS.get(name, 0)
        if is_result(name) or (function == "weir_find_block" and name in ("start", "bytes")):
            return c.pointer(blank(kind[:-1]))
        if function == "weir_string_free":
            return self.get("weir_statistics_to_json", self.weir_statistics)
        if kind.startswith("char"):
            text = TEXTS.get(name, b"test.name")
            return text if kind == "char*" else c.pointer(c.c_char_p(text))
        if name == "ptr" and function == "weir_ipc_close":
            return self.opened(self.get("weir_ipc_open", 0, c.byref(self.weir_ipc_handle)))
        if name in ("ptr", "inside"):
            return self.new_block(self.subject)
        if name == "pool_handle":
            return self.get("weir_driver_pool_get_pool_handle", self.ref("driver_pool"))
        if kind == "void*":
            return c.addressof(self.memory)
        value = getattr(self, kind[:-1])
        return value if isinstance(value, int) else c.pointer(type(value).from_buffer_copy(value))

    def opened(self, address):
        self.cleanups.append(
            lambda: self.call("weir_ipc_close", 0, c.byref(self.weir_ipc_handle), address)
        )
        return address

    def arguments(self, function):
        if function.name in PREPARATIONS:
            earlier = FUNCTIONS[PREPARATIONS[function.name]]
            arguments = self.arguments(earlier)
            self.account(earlier, arguments, earlier(*arguments.values()))
        arguments = {
            name: self.argument(function.name, name, kind)
            for name, kind in function.parameters.items()
        }
        if function.name == "weir_buffer_lock":
            self.call("weir_buffer_wait", arguments["buffer"])
        return arguments

    def account(self, function, arguments, status):
        """Takes over what a call made, and forgets what it consumed."""
        name = function.name
        if function.result == "weir_status" and status != 0:
            return
        if name in CONSUMERS:
            consumed = next(iter(arguments.values()))
            self.owned = [entry for entry in self.owned if entry[1] != consumed]
        for parameter, kind in function.parameters.items():
            if is_result(parameter) and arguments[parameter]:
                self.adopt(kind[:-1], arguments[parameter].contents)
        out = arguments["out"].contents if arguments.get("out") else None
        if name in ("weir_allocate", "weir_allocate_sync", "weir_driver_pool_import_block"):
            self.free_later(
                self.subject,
                out.value,
                arguments.get("bytes", BYTES),
                arguments.get("alignment", 0),
            )
        elif name == "weir_ipc_open":
            self.opened(out.value)
        elif name == "weir_ipc_close":
            self.cleanups.pop()
        elif name == "weir_stream_register":
            self.cleanups.append(lambda: FUNCTIONS["weir_stream_unregister"](arguments["stream"]))
        elif name == "weir_driver_pool_export":
            os.close(out.fd)
        elif name == "weir_current_resource_follow":
            self.cleanups.append(
                lambda: self.call("weir_current_resource_unfollow", 0, arguments["user_data"])
            )
        elif name in ("weir_current_resource_set", "weir_current_resource_prepare"):
            self.cleanups.append(lambda: FUNCTIONS["weir_current_resource_reset"](0))

    def counters(self):
        """What a failed call must leave as it was."""
        pools = [self.refs[kind] for kind in ("pool", "slabs", "pinned_pool") if kind in self.refs]
        statistics = [self.get("weir_pool_get_statistics", pool) for pool in pools]
        counters = [(now.live_bytes, now.max_size) for now in statistics]
        if "limit" in self.refs:
            counters.append(self.get("weir_limit_adaptor_get_live_bytes", self.refs["limit"]))
        if "statistics" in self.refs:
            counters.append(
                bytes(self.get("weir_statistics_adaptor_get_counters", self.refs["statistics"]))
            )
        for kind in range(3) if "weir_buffer_resource" in vars(self) else ():
            balance = self.get("weir_buffer_resource_get_balance", self.weir_buffer_resource, kind)
            counters.append((balance.live, balance.reserved))
        return counters


def is_result(name):
    return name == "out" or name.startswith("out_")
