//! Gives the library UCC's name, and keeps it mapped while its threads may still run.

fn main() {
    println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,libucc.so.1");
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
}
