"""Compares every constant in components/mpi-abi/src/abi.rs with each MPI's headers."""

import re
from pathlib import Path

import pytest
from harness import ROOT, compile_c, run
from mpis import ALL, OMPI4, OMPI5, STANDARD_ABI

SOURCE = (ROOT / "components/mpi-abi/src/abi.rs").read_text()
NUMBERS = re.findall(r"^    (\w+): (-?\d+), (-?\d+), (-?\d+);", SOURCE, re.MULTILINE)
HANDLES = re.findall(r"^    (\w+): (ompi_\w+), (0x\w+), (\d+);", SOURCE, re.MULTILINE)
COMMON = re.findall(r"^pub const (\w+): (?:i32|usize) = (-?\d+);", SOURCE, re.MULTILINE)
EXPRESSIONS = {
    "STATUS_BYTES": "sizeof(MPI_Status)",
    **{f"{field}_OFFSET": f"offsetof(MPI_Status, MPI_{field})" for field in ("SOURCE", "TAG", "ERROR")},
}
# Older MPIs lack it, or have a value that no datatype is said to have.
OPTIONAL = "COMBINER_VALUE_INDEX"
LACKING = "ERRORS_ABORT", OMPI4


def test_no_constant_escapes_the_comparison():
    assert len(NUMBERS) + len(HANDLES) == len(re.findall(r"^    [A-Z]\w+:", SOURCE, re.MULTILINE)) > 100


@pytest.mark.parametrize("mpi", ALL, ids=str)
def test_constants_match(mpi):
    abi = 0 if mpi in (OMPI4, OMPI5) else 2 if mpi is STANDARD_ABI else 1
    facts = [(name, "<=" if name.startswith("MAX_") else "==", value) for name, value in COMMON]
    facts += [(name, "==", values[abi]) for name, *values in NUMBERS if name != OPTIONAL or abi == 2 or mpi.name == "mpich"]
    facts += [(name, "==", [f"&{values[0]}", f"(int){values[1]}", values[2]][abi]) for name, *values in HANDLES if (name, mpi) != LACKING]
    checks = ""
    for name, relation, value in facts:
        theirs = EXPRESSIONS.get(name, "MPI_" + name.replace("TWO_", "2"))
        checks += f'if (!((intptr_t){theirs} {relation} (intptr_t){value})) printf("{name} is %ld\\n", (intptr_t){theirs});\n'
    includes = "".join(f"#include <{header}.h>\n" for header in ("mpi", "stddef", "stdint", "stdio"))
    Path("facts.c").write_text(f"{includes}int main(void) {{\n{checks}}}\n")
    compile_c("facts", "facts.c", *mpi.flags)
    assert run("./facts", env={"LD_LIBRARY_PATH": str(mpi.lib)}).succeeded().output == ""
