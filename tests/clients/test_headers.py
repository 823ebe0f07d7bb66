"""Our headers and exports against UCC 1.8's. What to compare is read from UCC's headers, so nothing can be forgotten."""

import functools
import re
import shutil
from pathlib import Path

import pytest
from harness import INCLUDE, LIBRARY, OMPI, compile_abi_cases, run, run_case

pytestmark = pytest.mark.needs("mpi")

STOCK = OMPI / "include"
HEADERS = sorted(path.name for path in STOCK.glob("ucc/api/*.h"))
NOT_EXPORTED = {"ucc_init", "ucc_collective_test", "ucc_team_create_from_parent"}
# The API is the same from 1.8 to 1.10, and our headers give the newest of those.
OWN_VALUES = {"UCC_GIT_REVISION", "UCC_API_MINOR", "UCC_API_VERSION", "UCC_VERSION_STRING"}

PRELUDE = """
#include <cstddef>
#include <cstdint>
#include <iostream>
#include <typeinfo>
using ucc_datatype_t = uint64_t; // UCC_PREDEFINED_DT needs this even where ucc.h is not included.
#define VALUE(x) std::cout << #x << " = " << (x) << ' ' << typeid(x).name() << '\\n';
#define TYPE(x) std::cout << #x << ": " << typeid(x *).name() << '\\n';
#define SIZE(x) VALUE(sizeof(x)) VALUE(alignof(x))
#define FIELD(x, path) VALUE(offsetof(x, path)) VALUE(sizeof(((x *)0)->path)) TYPE(decltype(((x *)0)->path))
"""


@functools.cache
def without_comments(header):
    return run("gcc", "-w", "-fpreprocessed", "-dD", "-E", "-P", STOCK / "ucc/api" / header).succeeded().output.replace("\\\n", "")


def declarations(code):
    """Splits at the top level into (text before the braces, text inside them, text after them)."""
    parts, depth = ["", "", ""], 0
    for character in code:
        depth -= character == "}"
        if depth:
            parts[1] += character
        elif character == ";" or (character == "}" and "inline" in parts[0]):
            yield [part.strip() for part in parts]
            parts = ["", "", ""]
        elif character not in "{}":
            parts[2 if parts[1] else 0] += character
        depth += character == "{"


def declared_name(text):
    function_pointer = re.search(r"\(\s*\*\s*(\w+)\s*\)", text)
    return (function_pointer or re.search(r"(\w+)\s*(?:\(|$)", text))[1]


def fields(body):
    for head, inner, name in declarations(body):
        if not inner:
            yield declared_name(head)
            continue
        yield from [name] * bool(name)
        yield from (f"{name}.{field}".lstrip(".") for field in fields(inner))


def code_of(header):
    return re.sub(r"^\s*#.*|\w+_C_DECLS", "", without_comments(header), flags=re.MULTILINE)


def macro_probes(header):
    for name, parameters, value in re.findall(r"^#define (\w+)(\(.*?\))? *(.*)", without_comments(header), re.MULTILINE):
        yield f"#ifndef {name}\n#error {name} is missing\n#endif"
        if parameters:
            yield f"VALUE({name}({'3, 5' if ',' in parameters else '3'}))"
        elif value and not name.endswith("_C_DECLS") and name not in OWN_VALUES:
            yield f"VALUE({name})"


def declaration_probes(header):
    for head, body, alias in declarations(code_of(header)):
        if "(" in head:
            yield f"TYPE(decltype({declared_name(head)}))"
        elif not body:
            name = declared_name(head)
            yield f"TYPE({name})"
        else:
            kind, tag = re.search(r"(struct|enum)\s*(\w*)", head).groups()
            for name in filter(None, [alias, tag and f"{kind} {tag}"]):
                yield f"TYPE({name}) SIZE({name})"
            if kind == "enum":
                yield from (f"VALUE({constant})" for constant in re.findall(r"(?:^|,)\s*(\w+)", body))
            else:
                yield from (f"FIELD({alias or tag}, {field})" for field in fields(body))


def probes(header):
    return "\n".join([*macro_probes(header), *declaration_probes(header)])


def facts(header, include):
    """Every constant, size, offset and (mangled) type, as C++ sees it through the headers in `include`."""
    Path("probe.cc").write_text(f"#include <ucc/api/{header}>\n{PRELUDE}int main() {{\n{probes(header)}\n}}\n")
    run("g++", f"-I{include}", "probe.cc", "-o", "probe").succeeded()
    return run("./probe").succeeded().output.splitlines()


def test_every_name_in_uccs_headers_is_probed():
    names = re.findall(r"(?<!struct )\b(?:UCC|ucc)_\w+", "".join(map(code_of, HEADERS)))
    assert len(names) > 500
    assert set(names) <= set(re.findall(r"\w+", "".join(map(probes, HEADERS))))


@pytest.mark.parametrize("header", HEADERS)
def test_header_matches_ucc(header):
    assert facts(header, INCLUDE) == facts(header, STOCK)


def test_the_comparison_sees_a_changed_field():
    changed = shutil.copytree(INCLUDE, Path("changed")) / "ucc/api/ucc_def.h"
    changed.write_text(changed.read_text().replace("void *data;", "char *data;"))
    assert facts("ucc_def.h", "changed") != facts("ucc_def.h", STOCK)


@pytest.mark.parametrize("compiler", ["gcc -xc -std=gnu89", "gcc -xc -std=c11 -pedantic", "g++ -xc++ -std=c++11 -pedantic"])
def test_each_header_compiles_alone_without_warnings(compiler):
    for header in HEADERS:
        Path("alone.c").write_text(f"#include <ucc/api/{header}>\n#include <ucc/api/{header}>\nint main(void) {{ return 0; }}\n")
        run(*compiler.split(), "-Wall", "-Wextra", "-Werror", "-fsyntax-only", f"-I{INCLUDE}", "alone.c").succeeded()


def public_functions():
    return {declared_name(head) for header in HEADERS for head, _, _ in declarations(code_of(header)) if "(" in head} - NOT_EXPORTED


def symbols(path, which):
    return set(run("nm", "-D", which, "--format=just-symbols", path).succeeded().output.split())


def test_exports_are_the_37_public_functions():
    assert len(public_functions()) == 37
    assert {name for name in symbols(LIBRARY, "--defined-only") if not name.startswith("allhands_")} == public_functions()


def test_the_cases_call_every_public_function(abi):
    assert public_functions() <= symbols(abi, "--undefined-only")


def test_soname():
    assert "Library soname: [libucc.so.1]" in run("readelf", "-d", LIBRARY).succeeded().output


def test_a_program_built_against_uccs_headers_runs(tmp_path):
    program = compile_abi_cases(tmp_path / "abi", STOCK)
    for case in (
        "version_is_no_older_than_any_header_of_this_api",
        "teams_from_an_oob_and_a_map",
        "ignored_arguments_are_not_read",
        "pytorch_process_group",
    ):
        run_case(program, case).succeeded()
