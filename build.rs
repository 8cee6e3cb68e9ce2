//! Compiles the built-in kernels, and those of the examples and tests, to PTX.

use std::env;
use std::fs::read_dir;
use std::path::Path;

fn main() {
    // Tests show as ignored without a GPU, the public matrices, namespaces, or a cgroup for memory.
    for (variable, cfg) in [
        ("KERNWEAVE_TEST_GPU", "gpu"),
        ("KERNWEAVE_MATRICES", "matrices"),
        ("KERNWEAVE_TEST_NAMESPACES", "namespaces"),
        ("KERNWEAVE_TEST_MEMORY_LIMIT", "memory_cgroup"),
    ] {
        println!("cargo::rustc-check-cfg=cfg({cfg})");
        println!("cargo::rerun-if-env-changed={variable}");
        if env::var_os(variable).is_some() {
            println!("cargo::rustc-cfg={cfg}");
        }
    }

    // Tells `kernweave new` that this copy came from `cargo package`.
    if Path::new("Cargo.toml.orig").exists() {
        println!("cargo::rustc-env=KERNWEAVE_PACKAGED=1");
    }

    let folders = ["examples", "tests"].into_iter().flat_map(read_dir).flatten().flatten();
    let mut modules: Vec<_> = folders.map(|folder| folder.path().join("kernels.rs")).collect();
    modules.retain(|module| module.is_file());
    modules.sort();
    let built_in = kernweave_build::PtxBuilder::new("gpu-kernels/mod.rs");
    modules.iter().fold(built_in, |builder, module| builder.module(module)).build();
}
