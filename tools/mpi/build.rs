//! `MPI_IN_PLACE` is a macro whose value differs between MPIs, and the mpi crate leaves it out. It also gives programs
//! no run path to the MPI that they were built with.

fn main() {
    #[cfg(feature = "perftest")]
    {
        const SOURCE: &str = "src/bin/perftest/in_place.c";
        println!("cargo::rerun-if-changed={SOURCE}");
        let mpi = build_probe_mpi::probe().expect("the mpi crate has found an MPI");
        let mut build = cc::Build::new();
        if let Some(mpicc) = &mpi.mpicc {
            build.compiler(mpicc);
        }
        for path in mpi.lib_paths.iter() {
            println!("cargo::rustc-link-arg=-Wl,-rpath,{}", path.display());
        }
        build.includes(&mpi.include_paths).file(SOURCE).compile("in_place");
    }
}
