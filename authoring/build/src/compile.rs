//! Runs cargo on the generated crate, and collects its PTX and the list of its sources.

use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::caller::{Caller, cargo_variable};
use crate::error::{Error, Result};
use crate::files;
use crate::gpu_crate::GpuCrate;

const TARGET: &str = "nvptx64-nvidia-cuda";

/// For every crate, `core` included. Two kernels with the same code must each keep their body.
const RUSTFLAGS: [&str; 2] = ["-Ctarget-cpu=sm_70", "-Zmerge-functions=disabled"];

/// For the crate of kernels alone. They are flags because its root may be the user's file.
const KERNEL_FLAGS: [&str; 8] = [
    // One round leaves some loops over small arrays rolled, and so the arrays in slow local memory.
    "-Cpasses=default<O3>",
    // Loops in functions that no attribute has unrolled. An array that one indexes would be local too.
    "-Cllvm-args=-unroll-threshold=20000 -unroll-full-max-count=512",
    // The assembler drops the branches that a constant rules out, but not those of a table.
    "-Cjump-tables=no",
    "-Zcrate-attr=no_std",
    "-Zcrate-attr=feature(asm_experimental_arch, core_float_math)",
    // The host build reports the same code's warnings, and knows what is really unused.
    "--cap-lints=allow",
    // The device crate brings the panic handler, whether or not anything names it.
    "-Zunstable-options",
    "--extern=force:kernweave_device",
];

pub(crate) struct Compiled {
    pub(crate) ptx: String,
    /// The optimised LLVM IR that the PTX was made from.
    pub(crate) ir: String,
    /// Every file that went into it and that a person might edit.
    pub(crate) sources: Vec<PathBuf>,
}

pub(crate) fn to_ptx(caller: &Caller, gpu_crate: &GpuCrate) -> Result<Compiled> {
    require_rust_source(&cargo_variable("RUSTC")?)?;
    let target_dir = shared_target_dir(&caller.out_dir);
    let folder = target_dir.join("crates").join(&gpu_crate.name);
    fs::create_dir_all(&folder).map_err(Error::io(&folder))?;

    // Cargo's own lock would not cover our writing and reading, and an editor may be building too.
    let turn_path = folder.join("turn");
    let turn = File::create(&turn_path).map_err(Error::io(&turn_path))?;
    turn.lock().ok(); // Some cluster file systems have no locks; cargo also goes on without.

    gpu_crate.write(&folder)?;
    if let Some(lock) = &caller.lock {
        files::write_if_changed(&folder.join("Cargo.lock"), &files::read(&lock.path)?)?;
    }

    let ptx_path = folder.join("kernels.ptx");
    let ir_path = folder.join("kernels.ll");
    let mut cargo = nested_cargo(&target_dir)?;
    cargo
        .current_dir(&folder)
        .args(["rustc", "--quiet", "--lib", "--profile=ptx", "-Zbuild-std=core"])
        .args(["--target", TARGET, "--"])
        .args(KERNEL_FLAGS)
        .args(caller.features.iter().map(|feature| format!("--cfg=feature={feature:?}")))
        .arg(format!("--remap-path-prefix={}=", caller.manifest.folder.display()))
        .arg(format!("--emit=llvm-ir={}", ir_path.display()))
        .arg(format!("--emit=asm={}", ptx_path.display()));
    let output = cargo.output().map_err(Error::io(cargo.get_program()))?;
    if !output.status.success() {
        let diagnostics = diagnostics(&String::from_utf8_lossy(&output.stderr)).into();
        return Err(Error::Compile { diagnostics });
    }

    let dep_info = target_dir.join(TARGET).join("ptx").join(format!("lib{}.d", gpu_crate.name));
    let mut sources = prerequisites(&files::read(&dep_info)?);
    sources.retain(|path| !path.starts_with(&target_dir) && !path.starts_with(&caller.out_dir));
    Ok(Compiled { ptx: files::read(&ptx_path)?, ir: files::read(&ir_path)?, sources })
}

fn require_rust_source(rustc: &str) -> Result<()> {
    let output = Command::new(rustc).arg("--print=sysroot").output().map_err(Error::io(rustc))?;
    let sysroot = PathBuf::from(String::from_utf8_lossy(&output.stdout).trim());
    let found = sysroot.join("lib/rustlib/src/rust/library/core").is_dir();
    if found { Ok(()) } else { Err(Error::NoRustSource(sysroot)) }
}

/// One folder for all packages and profiles, so that `core` and the macros are compiled once.
/// `OUT_DIR` is `<target>/<profile>/build/<package>/out`.
fn shared_target_dir(out_dir: &Path) -> PathBuf {
    let target = out_dir.ancestors().skip_while(|folder| !folder.ends_with("build")).nth(2);
    target.unwrap_or(out_dir).join("kernweave-ptx")
}

/// A cargo that inherits the outer one's job slots and network settings, but nothing that
/// describes the host build.
fn nested_cargo(target_dir: &Path) -> Result<Command> {
    const HOST_ONLY: [&str; 4] = ["CARGO_CFG_", "CARGO_FEATURE_", "CARGO_PROFILE_", "DEP_"];
    let mut cargo = Command::new(cargo_variable("CARGO")?);
    for (key, _) in env::vars_os() {
        if HOST_ONLY.iter().any(|prefix| key.to_string_lossy().starts_with(prefix)) {
            cargo.env_remove(key);
        }
    }
    cargo
        .env("RUSTC_BOOTSTRAP", "1")
        .env("RUSTC_WORKSPACE_WRAPPER", "") // clippy
        .env("CARGO_ENCODED_RUSTFLAGS", RUSTFLAGS.join("\x1f")) // outranks every other source
        .env("CARGO_INCREMENTAL", "0")
        .env("CARGO_TARGET_DIR", target_dir)
        .env("CARGO_BUILD_BUILD_DIR", target_dir);
    Ok(cargo)
}

/// The compiler's messages, without cargo's closing words about a crate that the user never wrote.
fn diagnostics(stderr: &str) -> &str {
    stderr.split("\nerror: could not compile `").next().unwrap_or(stderr).trim()
}

/// The files after the colon in a Makefile rule, where a backslash keeps a space in a name.
fn prerequisites(rule: &str) -> Vec<PathBuf> {
    let list = rule.split_once(": ").map_or("", |(_, list)| list).replace("\\ ", "\0");
    list.split_ascii_whitespace().map(|path| path.replace('\0', " ").into()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_toolchain_without_its_source_gets_the_command_that_adds_it() {
        // This compiler names a sysroot in which there is nothing.
        let message = require_rust_source("echo").unwrap_err().to_string();
        assert!(message.contains("\n    rustup component add rust-src\n"), "{message}");
    }

    #[test]
    fn dep_info_paths_may_hold_spaces() {
        let found = prerequisites("/my\\ work/lib.a: /my\\ work/a.rs /b.rs\n");
        assert_eq!(found, [Path::new("/my work/a.rs"), Path::new("/b.rs")]);
    }

    #[test]
    fn packages_and_profiles_share_one_target_folder() {
        for out_dir in ["/build/t/debug/build/a-1/out", "/build/t/release/build/b-2/out"] {
            assert_eq!(shared_target_dir(Path::new(out_dir)), Path::new("/build/t/kernweave-ptx"));
        }
    }
}
