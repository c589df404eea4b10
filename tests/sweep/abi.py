"""Reads weir.h and binds all that it declares, so that no function can be left out of a sweep."""

import ctypes as c
import os
import re
from dataclasses import dataclass
from pathlib import Path

PREFIX = Path(os.environ["WEIR_PREFIX"])
SOURCE = (PREFIX / "include/weir/weir.h").read_text()
SOURCE = re.sub(r"/\*.*?\*/|\bconst\b|\bstruct\b", "", SOURCE, flags=re.DOTALL)

library = c.CDLL(str(next(PREFIX.glob("lib*/libweir.so"))))
CONSTANTS = {name: int(n) for name, n in re.findall(r"#define (WEIR_\w+) (\d+)\n", SOURCE)}
TYPES = {
    "void": None,
    "bool": c.c_bool,
    "double": c.c_double,
    "int": c.c_int,
    "int32_t": c.c_int32,
    "int64_t": c.c_int64,
    "size_t": c.c_size_t,
    "uint8_t": c.c_uint8,
    "uint32_t": c.c_uint32,
    "uint64_t": c.c_uint64,
    "weir_stream": c.c_void_p,
}
TYPES |= {name: TYPES[base] for base, name in re.findall(r"typedef (u?int\w+) (\w+);", SOURCE)}
CALLBACKS = set(re.findall(r"typedef \w+ \(\*(\w+)\)", SOURCE))


def ctype(name):
    return c.c_void_p if name.endswith("*") or name in CALLBACKS else TYPES[name]


def declaration(text):
    """Splits `weir_buffer **out` into ("weir_buffer**", "out")."""
    kind, name = re.fullmatch(r"\s*(.*?)(\w+)\s*", text, flags=re.DOTALL).groups()
    return "".join(kind.split()), name


def field(text):
    if function := re.search(r"\(\*(\w+)\)", text):
        return function[1], c.c_void_p
    text, _, length = text.rstrip("]").partition("[")
    kind, name = declaration(text)
    return name, ctype(kind) * int(length) if length else ctype(kind)


for members, struct in re.findall(r"typedef +\w+ \{(.*?)\} (\w+);", SOURCE, flags=re.DOTALL):
    fields = [field(member) for member in members.split(";")[:-1]]
    TYPES[struct] = type(struct, (c.Structure,), {"_fields_": fields})


@dataclass(frozen=True)
class Function:
    name: str
    result: str
    parameters: dict

    def __call__(self, *arguments):
        function = getattr(library, self.name)
        function.restype = ctype(self.result)
        function.argtypes = [ctype(kind) for kind in self.parameters.values()]
        return function(*arguments)


def functions():
    body = SOURCE[SOURCE.index('extern "C"') : SOURCE.index('}  // extern "C"')]
    for head, listed in re.findall(
        r"^ *(\w[\w *]*weir_\w+)\((.*?)\);", body, re.DOTALL | re.MULTILINE
    ):
        result, name = declaration(head)
        parameters = [declaration(text) for text in listed.split(",") if text != "void"]
        yield name, Function(name, result, {name: kind for kind, name in parameters})


FUNCTIONS = dict(functions())


def last_error():
    return c.string_at(FUNCTIONS["weir_last_error_message"]()).decode()


def blank(kind):
    """A zeroed value, with its struct_size if it has one."""
    value = ctype(kind)()
    if hasattr(value, "struct_size"):
        value.struct_size = c.sizeof(value)
    return value
