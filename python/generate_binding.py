"""Writes weir/_abi.py, a typed ctypes binding, from weir.h.

Each C function becomes a Python function without the `weir_` prefix. Integer arguments are checked
against their C type, a failing status raises, and what the function writes through pointers is
returned. An opaque object comes back as a `Handle`, which releases it.
"""

import argparse
import keyword
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pycparser import CParser, c_ast

SIGNED = {"int": "c_int", "int32_t": "c_int32", "int64_t": "c_int64"}
UNSIGNED = {"size_t": "c_size_t"} | {f"uint{n}_t": f"c_uint{n}" for n in (8, 32, 64)}
SCALARS = SIGNED | UNSIGNED | {"bool": "c_bool", "double": "c_double", "char": "c_char"}
ANNOTATIONS = {"bool": "bool", "double": "float", "void": "None"}
# The names that a parameter must not hide.
RESERVED = {*keyword.kwlist, "c", "causes", "signed", "text", "unsigned"}

PREAMBLE = '''"""Generated from weir.h by generate_binding.py; do not edit."""

import ctypes as c
import functools
from typing import Any

from weir._arguments import signed, text, unsigned
from weir._library import load
from weir._native import Handle
from weir.errors import causes, error_for, forget_cause

SIZE_MAX = c.c_size_t(-1).value
'''

BINDER = """
library = load(VERSION)
_ERRORS = {n: name[6:] for name, n in list(globals().items()) if name.startswith("ERROR_")}


def _bind(name: str, result: Any, *parameters: Any) -> Any:
    return c.CFUNCTYPE(result, *parameters)((name, library))


@functools.cache
def _address_of(name: str) -> int:
    return c.cast(library[name], c.c_void_p).value or 0


def _take_text(pointer: c.c_char_p) -> str:
    try:
        return (pointer.value or b"").decode(errors="replace")
    finally:
        string_free(pointer)
"""


@dataclass(frozen=True)
class CType:
    base: str
    pointers: int = 0
    const: bool = False
    length: int | None = None


class Header:
    """The declarations of the header, with typedefs resolved."""

    def __init__(self, path: Path, compiler: str) -> None:
        source = subprocess.run(
            [compiler, "-E", "-dD", "-P", "-x", "c", "-"],
            input=re.sub(r"(?m)^#include.*", "", path.read_text(encoding="utf-8")),
            stdout=subprocess.PIPE,
            text=True,
            check=True,
        ).stdout
        self.constants: list[tuple[str, str]] = re.findall(r"(?m)^#define WEIR_(\w+) (.+)", source)
        self.aliases: dict[str, CType] = {}
        self.structs: dict[str, list[Any]] = {}
        self.functions: dict[str, Any] = {}
        known = "".join(f"typedef int {name};" for name in SCALARS if name.endswith(("_t", "bool")))
        for node in CParser().parse(known + re.sub(r"(?m)^#.*", "", source)).ext:
            if isinstance(node, c_ast.Decl) and isinstance(node.type, c_ast.FuncDecl):
                self.functions[node.name] = node.type
            elif isinstance(node, c_ast.Typedef) and node.name not in SCALARS:
                if fields := getattr(node.type.type, "decls", None):
                    self.structs[node.name] = fields
                elif node.name != "weir_status":
                    self.aliases[node.name] = self.resolve(node.type)

    def resolve(self, node: Any) -> CType:
        if isinstance(node, c_ast.FuncDecl):
            return CType("void", const=True)
        if isinstance(node, c_ast.PtrDecl):
            target = self.resolve(node.type)
            return CType(target.base, target.pointers + 1, target.const or "const" in node.quals)
        if isinstance(node, c_ast.ArrayDecl):
            return CType(self.resolve(node.type).base, length=int(node.dim.value))
        name = node.type.name if isinstance(node.type, c_ast.Struct) else " ".join(node.type.names)
        if name == "weir_stream":
            return CType("void", 1)
        named = self.aliases.get(name, CType(name))
        return CType(named.base, named.pointers, "const" in node.quals)

    def ctypes_name(self, kind: CType) -> str:
        if kind.pointers:
            return "c.c_char_p" if (kind.base, kind.pointers) == ("char", 1) else "c.c_void_p"
        if kind.base in self.structs:
            name = kind.base
        elif kind.base == "void":
            name = "None"
        else:
            name = "c." + SCALARS["int32_t" if kind.base == "weir_status" else kind.base]
        return f"{name} * {kind.length}" if kind.length else name

    def is_opaque(self, kind: CType) -> bool:
        return kind.base.startswith("weir_") and kind.base not in self.structs

    def release_of(self, kind: CType) -> str | None:
        """The function that ends ownership of this kind of pointer."""
        for name in (f"{kind.base}_destroy", f"{kind.base}_release"):
            if name in self.functions and len(self.functions[name].args.params) == 1:
                return name
        return None


def is_output(header: Header, kind: CType) -> bool:
    if kind.base == "char":
        return kind.pointers == 2 and not kind.const
    if kind.const or not kind.pointers:
        return False
    return kind.pointers == 2 or not (kind.base == "void" or header.is_opaque(kind))


def argument(header: Header, name: str, kind: CType) -> tuple[str, str]:
    """The annotation of a parameter, and the expression that is passed for it."""
    if kind == CType("char", 1, const=True):
        return "str | bytes | None", f"text({name}, {name!r})"
    if kind.pointers == 1 and kind.base == "void":
        return "int", f"unsigned({name}, 64, {name!r})"
    if kind.pointers:
        return ("Handle | None" if header.is_opaque(kind) and kind.pointers == 1 else "Any"), name
    if kind.base in SIGNED | UNSIGNED:
        bits = re.sub(r"\D", "", kind.base) or ("32" if kind.base == "int" else "64")
        check = "signed" if kind.base in SIGNED else "unsigned"
        return "int", f"{check}({name}, {bits}, {name!r})"
    return ANNOTATIONS.get(kind.base, kind.base), name


def result(header: Header, value: str, kind: CType) -> tuple[str, str]:
    """The annotation of a result, and its expression given ctypes' own value."""
    if kind.base == "char":
        return "str", f"({value} or b'').decode(errors='replace')"
    if kind.pointers:
        return "int", f"({value} or 0)"
    return ANNOTATIONS.get(kind.base, kind.base if kind.base in header.structs else "int"), value


def output(header: Header, name: str, kind: CType) -> tuple[str, str, str]:
    """The annotation of an output, the place that C writes, and the expression to return."""
    target = CType(kind.base, kind.pointers - 1)
    holder = header.ctypes_name(target)
    if target.base in header.structs:
        sized = header.structs[target.base][0].name == "struct_size"
        return holder, f"{holder}({f'c.sizeof({holder})' if sized else ''})", name
    if target.base == "char":
        return "str", "c.c_char_p()", f"_take_text({name})"
    if release := header.release_of(target):
        return "Handle", f"{holder}()", f"Handle({name}.value or 0, _address_of({release!r}))"
    annotation, value = result(header, f"{name}.value", target)
    return annotation, f"{holder}()", value


def function(header: Header, name: str) -> str:
    declaration = header.functions[name]
    returned = header.resolve(declaration.type)
    types = [header.ctypes_name(returned)]
    parameters, arguments, body, results = [], [], [], []
    for parameter in declaration.args.params:
        if parameter.name is None:
            continue
        kind = header.resolve(parameter.type)
        label = parameter.name + "_" * (parameter.name in RESERVED)
        types.append(header.ctypes_name(kind))
        if is_output(header, kind):
            annotation, holder, value = output(header, label, kind)
            body.append(f"{label} = {holder}")
            arguments.append(f"c.byref({label})")
            results.append((annotation, value))
        else:
            annotation, value = argument(header, label, kind)
            parameters.append(f"{label}: {annotation}")
            arguments.append(value)

    call = f"_{name}({', '.join(arguments)})"
    if returned.base == "weir_status":
        body += [
            "try:",
            f"    if _status := {call}:",
            "        raise error_for(_ERRORS.get(_status, ''), last_error_message())",
        ]
    elif returned == CType("void"):
        body.append(call)
    else:
        body.append(f"_result = {call}")
        results.insert(0, result(header, "_result", returned))
    annotation = ", ".join(annotation for annotation, _ in results) or "None"
    ending = ["return " + ", ".join(value for _, value in results)] if results else []
    if returned.base == "weir_status":
        ending = [f"    {line}" for line in ending]
        ending += ["finally:", "    if causes:", "        forget_cause()"]
    body += ending
    if len(results) > 1:
        annotation = f"tuple[{annotation}]"
    return "\n    ".join(
        [
            f"_{name} = _bind({name!r}, {', '.join(types)})\n\n\n"
            f"def {name.removeprefix('weir_')}({', '.join(parameters)}) -> {annotation}:",
            *body,
        ]
    )


def struct(header: Header, name: str) -> str:
    fields = "".join(
        f"        ({field.name!r}, {header.ctypes_name(header.resolve(field.type))}),\n"
        for field in header.structs[name]
    )
    return f"class {name}(c.Structure):\n    _fields_ = (\n{fields}    )"


def binding(header: Header) -> str:
    constants = "\n".join(f"{name} = {value}" for name, value in header.constants)
    structs = [struct(header, name) for name in header.structs]
    functions = [function(header, name) for name in header.functions]
    return "\n\n\n".join([PREAMBLE + constants + "\n" + BINDER, *structs, *functions]) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("header", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--compiler", default="cc", help="the C compiler that preprocesses")
    options = parser.parse_args()
    options.output.write_text(binding(Header(options.header, options.compiler)), encoding="utf-8")


if __name__ == "__main__":
    main()
