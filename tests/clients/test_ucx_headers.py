"""Compares every declaration of UCX in components/tl/src/ucp/ffi.rs with real headers."""

import re
from pathlib import Path

import pytest
from harness import DEBIAN_UCX, OMPI, ROOT, compile_c, run

FFI = ROOT / "components/tl/src/ucp/ffi.rs"
SOURCE = FFI.read_text()
CONSTANTS = re.findall(r"pub const (\w+):", SOURCE)
STRUCTS = {name: re.findall(r"pub (\w+):", body) for name, body in re.findall(r"pub struct (ucp_\w+) \{(.*?)\}", SOURCE, re.DOTALL)}
FIELDS = [(name, field) for name, fields in STRUCTS.items() for field in fields]
FUNCTIONS = re.findall(r"^    fn (\w+)\((.*)\)(?: -> (.*))?;", SOURCE, re.MULTILINE)
CALLBACKS = re.findall(r'pub type (\w+) = unsafe extern "C" fn\((.*?)\)(?: -> (\w+))?;', SOURCE, re.DOTALL)
ALIASES = ["ucs_status_t", "ucs_status_ptr_t", "ucp_context_h", "ucp_worker_h", "ucp_ep_h"]
C_NAMES = {"": "void", "c_void": "void", "c_char": "char", "c_uint": "unsigned", "usize": "size_t"}


def c_type(rust):
    if pointer := re.fullmatch(r"\*(const|mut) (.*)", rust):
        return f"{c_type(pointer[2])} {'const' * (pointer[1] == 'const')} *"
    return C_NAMES.get(rust, rust)


def c_pointer(arguments, result):
    return f"{c_type(result)} (*)({', '.join(c_type(argument.strip()) for argument in arguments.split(',') if argument.strip())})"


@pytest.fixture(scope="module")
def facts(tmp_path_factory):
    """What Rust makes of the declarations, as conditions in C."""
    says = [(f"{name} ==", f"ffi::{name}") for name in CONSTANTS]
    says += [(f"sizeof({name}) ==", f"size_of::<ffi::{name}>()") for name in ALIASES]
    says += [(f"sizeof({name}) SIZE_RELATION", f"size_of::<ffi::{name}>()") for name in STRUCTS]
    says += [(f"offsetof({name}, {field}) ==", f"std::mem::offset_of!(ffi::{name}, {field})") for name, field in FIELDS]
    says += [(f"sizeof((({name} *)0)->{field}) ==", f"width(|it: &ffi::{name}| &it.{field})") for name, field in FIELDS]
    main = tmp_path_factory.mktemp("build") / "facts.rs"
    main.write_text(f"""
        #[path = "{FFI}"] mod ffi;
        fn width<S, F>(_: fn(&S) -> &F) -> usize {{ size_of::<F>() }}
        fn main() {{ {"".join(f'println!("{left} {{}}", {right});' for left, right in says)} }}""")
    run("rustc", "--edition=2024", "-Awarnings", "--out-dir", main.parent, main).succeeded()
    types = [(f"typeof(&{name})", *rest) for name, *rest in FUNCTIONS] + CALLBACKS
    prototypes = [f"__builtin_types_compatible_p({theirs}, {c_pointer(*ours)})" for theirs, *ours in types]
    return run(main.with_suffix("")).succeeded().output.splitlines() + prototypes


def test_no_declaration_escapes_the_comparison():
    assert len(FUNCTIONS) == len(re.findall(r"\bfn uc", SOURCE)) > 0
    assert len(STRUCTS) == SOURCE.count("#[repr(C)]") > 0
    assert len(CALLBACKS) == SOURCE.count('extern "C" fn') - 2  # The others are in the macro.


@pytest.mark.parametrize(("prefix", "minor", "sizes"), [(DEBIAN_UCX / "usr", "== 13", "=="), (OMPI, ">= 22", ">=")], ids=["1.13", "1.22"])
def test_declarations_match(facts, prefix, minor, sizes):
    checks = "".join(f'_Static_assert({fact}, "{fact}");\n' for fact in [*facts, f"UCP_API_MINOR {minor}"])
    Path("facts.c").write_text(f"#include <stddef.h>\n#include <ucp/api/ucp.h>\n#define SIZE_RELATION {sizes}\n{checks}")
    compile_c("facts.o", "-c", "-isystem", prefix / "include", "facts.c")
