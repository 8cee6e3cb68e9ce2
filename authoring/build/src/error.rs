//! What can go wrong in a build, each with what to do about it.

use std::io;
use std::path::{Path, PathBuf};

use crate::same_bits::Finding;

pub(crate) type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error(
        "a package with kernels must depend on kernweave-device directly: \
         add it to [dependencies] in Cargo.toml, from the same place as kernweave"
    )]
    NoDeviceCrate,

    #[error("{0} is not set: `PtxBuilder` works only in a build script that cargo runs")]
    NotABuildScript(&'static str),

    #[error(
        "compiling kernels for the GPU needs the source of Rust's core library; install it with\n\n    \
         rustup component add rust-src\n\n(it is not in {0})"
    )]
    NoRustSource(PathBuf),

    #[error("build.rs names the kernel module {0}, but there is no such file")]
    NoModule(PathBuf),

    #[error("build.rs asks for the dependency `{name}`, but {manifest} does not list it")]
    NoDependency { name: String, manifest: PathBuf },

    #[error("the kernels do not compile for the GPU\n\n{diagnostics}{}", hint(diagnostics))]
    Compile { diagnostics: String },

    #[error(
        "the kernel `{kernel}` needs `{symbol}`, which does not exist on the GPU; \
         call only Rust code, and take mathematical functions from the libm crate"
    )]
    Unresolved { kernel: String, symbol: String },

    #[error("the kernels would give other bits on another machine{}", list(.0))]
    OtherBits(Vec<Finding>),

    #[error(
        "the kernel `{kernel}` reaches `%` on floats, which a GPU rounds and a CPU does not. It is \
         in an unmarked function, a `const fn`, a macro or a dependency: mark the function with \
         `#[kernweave_device::helper]`, or call `kernweave_device::math::rem`"
    )]
    Remainder { kernel: String },

    #[error("cannot read the PTX that rustc wrote, at `{0}`; this is a bug in kernweave-build")]
    MalformedPtx(String),

    #[error("{path}: {source}")]
    Toml { path: PathBuf, source: Box<toml::de::Error> },

    #[error("{path}: {source}")]
    Io { path: PathBuf, source: io::Error },
}

impl Error {
    /// For `map_err`: names the file or program that an I/O error is about.
    pub(crate) fn io(path: impl AsRef<Path>) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::Io { path: path.as_ref().to_owned(), source }
    }
}

fn list(findings: &[Finding]) -> String {
    findings.iter().map(|finding| format!("\n\n{finding}")).collect()
}

/// Explains the failures that would puzzle someone whose code compiles for the CPU.
fn hint(diagnostics: &str) -> &'static str {
    if diagnostics.contains("[E0432]") || diagnostics.contains("[E0433]") {
        "\n\nnote: on the GPU there is no `std`, and only the modules and dependencies that \
         build.rs names with `.module(..)` and `.dependency(..)`"
    } else if diagnostics.contains("unsupported library call") {
        "\n\nnote: a kernel uses an operation that the GPU lacks, such as 128-bit division"
    } else {
        ""
    }
}
