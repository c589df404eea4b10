"""Runs CuPy on the stand-in runtime that WEIR_SIM_RUNTIME names.

CuPy links NVIDIA's runtime statically, so preloading does not reach it. When its module has been
loaded, the start of each of those functions is overwritten in memory with a jump. x86-64 only.
"""

import ctypes as c
import mmap
import os
import struct
import subprocess
from importlib.machinery import ExtensionFileLoader
from pathlib import Path

create_module = ExtensionFileLoader.create_module


def redirect(module):
    stand_in = c.CDLL(os.environ["WEIR_SIM_RUNTIME"])
    mappings = Path("/proc/self/maps").read_text().splitlines()
    base = next(int(line.split("-")[0], 16) for line in mappings if line.endswith(module))
    for line in subprocess.check_output(["nm", "--defined-only", module], text=True).splitlines():
        offset, kind, name = line.split()
        if kind == "t" and name.startswith("cuda") and hasattr(stand_in, name):
            start = base + int(offset, 16)
            page = c.c_void_p(start - start % mmap.PAGESIZE)
            access = mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC
            if c.pythonapi.mprotect(page, c.c_size_t(2 * mmap.PAGESIZE), access):
                raise OSError(f"{module} cannot be made writable")
            # movabs r11, target; jmp r11
            target = struct.pack("Q", c.cast(stand_in[name], c.c_void_p).value)
            jump = b"\x49\xbb" + target + b"\x41\xff\xe3"
            c.memmove(start, jump, len(jump))


def create_and_redirect(loader, spec):
    module = create_module(loader, spec)
    if spec.name == "cupy_backends.cuda.api.runtime":
        redirect(os.path.realpath(spec.origin))
    return module


ExtensionFileLoader.create_module = create_and_redirect
