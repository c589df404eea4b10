"""The few driver calls that the tests make themselves."""

import contextlib
import ctypes as c


class Driver:
    def __init__(self):
        self.library = c.CDLL("libcuda.so.1")
        if self.library.cuInit(0):
            raise OSError("cuInit failed")
        self.simulated = hasattr(self.library, "weir_sim_get")
        self.device_count = self.result(c.c_int, "cuDeviceGetCount")

    def call(self, name, *arguments):
        status = self.library[name](*arguments)
        assert status == 0, f"{name} gave {status}"

    def result(self, kind, name, *arguments):
        out = kind()
        self.call(name, c.byref(out), *arguments)
        return out.value

    @contextlib.contextmanager
    def on_device(self, device):
        context = self.result(c.c_void_p, "cuDevicePrimaryCtxRetain", device)
        self.call("cuCtxPushCurrent_v2", c.c_void_p(context))
        try:
            yield
        finally:
            self.result(c.c_void_p, "cuCtxPopCurrent_v2")

    def stream(self, device=0, *, blocking=False):
        return Stream(self, device, blocking)

    def counter(self, name):
        return c.CFUNCTYPE(c.c_uint64, c.c_char_p)(("weir_sim_get", self.library))(name.encode())

    @contextlib.contextmanager
    def hold(self, stream):
        """Keeps a simulated stream busy."""
        hold = c.CFUNCTYPE(c.c_uint64, c.c_void_p)(("weir_sim_hold", self.library))(stream.handle)
        try:
            yield
        finally:
            self.library.weir_sim_release(c.c_uint64(hold))


class Stream:
    """A stream that is destroyed with its last reference, as the frameworks' are."""

    def __init__(self, driver, device, blocking):
        self.driver = driver
        with driver.on_device(device):
            self.handle = driver.result(c.c_void_p, "cuStreamCreate", int(not blocking))

    def __cuda_stream__(self):
        return 0, self.handle

    def __del__(self):
        self.driver.call("cuStreamDestroy_v2", c.c_void_p(self.handle))

    def memset(self, ptr, byte, nbytes):
        arguments = c.c_uint64(ptr), c.c_ubyte(byte), c.c_size_t(nbytes), c.c_void_p(self.handle)
        self.driver.call("cuMemsetD8Async", *arguments)

    def read(self, ptr, nbytes):
        data = c.create_string_buffer(nbytes)
        arguments = data, c.c_uint64(ptr), c.c_size_t(nbytes), c.c_void_p(self.handle)
        self.driver.call("cuMemcpyAsync", *arguments)
        self.synchronize()
        return data.raw

    def synchronize(self):
        self.driver.call("cuStreamSynchronize", c.c_void_p(self.handle))

    def is_idle(self):
        if self.driver.simulated:
            self.driver.library.weir_sim_run()
        return self.driver.library.cuStreamQuery(c.c_void_p(self.handle)) == 0

    @contextlib.contextmanager
    def capture(self):
        """Gives a graph, which is ready once the block has ended."""
        graph, handle = Graph(self.driver), c.c_void_p(self.handle)
        self.driver.call("cuStreamBeginCapture_v2", handle, 0)
        try:
            yield graph
        finally:
            self.driver.call("cuStreamEndCapture", handle, c.byref(graph.handle))


class Graph:
    def __init__(self, driver):
        self.driver, self.handle = driver, c.c_void_p()

    def run(self, stream):
        driver, flags = self.driver, c.c_uint64(0)
        with driver.on_device(0):
            made = driver.result(c.c_void_p, "cuGraphInstantiateWithFlags", self.handle, flags)
            driver.call("cuGraphLaunch", c.c_void_p(made), c.c_void_p(stream.handle))
            stream.synchronize()
            driver.call("cuGraphExecDestroy", c.c_void_p(made))

    def destroy(self):
        self.driver.call("cuGraphDestroy", self.handle)
