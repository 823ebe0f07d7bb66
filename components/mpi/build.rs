//! Names the library, and keeps it mapped while its threads may still run.

fn main() {
    println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,liballhands_mpi.so");
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
}
