//! One digest from every format, layout, device and number of ranks.

use std::ffi::OsStr;

use crate::common::{Run, kernweave, public_matrix};

/// Each variant is flags, with `NAME=value` for a setting and `ranks=N` for `mpirun`.
fn digests_agree(matrix: impl AsRef<OsStr>, flags: &str, variants: &[&str]) {
    let digest = |variant: &str| {
        let vary = |run: Run, word: &str| match word.split_once('=') {
            Some(("ranks", ranks)) => run.ranks(ranks.parse().unwrap()),
            Some((name, value)) => run.env(&format!("KERNWEAVE_{name}"), value),
            None => run.arg(word),
        };
        let run = kernweave("solve --json").arg(&matrix).args(flags);
        let ran = variant.split_whitespace().fold(run, vary).run();
        assert_eq!(ran.code, Some(flags.contains("--max-iters").into()), "{ran}");
        ["digest", "iterations", "relative_residual"].map(|key| ran.json()[key].to_string())
    };
    let expected = digest("THREADS=1 FUSE=0");
    variants.iter().for_each(|variant| assert_eq!(digest(variant), expected, "{flags} {variant}"));
}

const SHARDS: &[&str] = &[
    "THREADS=3",
    "--format sell",
    "--devices cpu,cpu,cpu --format csr",
    "--devices cpu,cpu,cpu --split 300,400,350",
    "--devices cpu,cpu,cpu,cpu --split 0,999,0,1",
];
const RANKS: &[&str] =
    &["ranks=1", "ranks=2 --devices cpu,cpu --split 5,0,1,3", "ranks=3 --format sell", "ranks=7"];
/// Some ranks exchange ghosts, and others have nothing to do with them.
const IDLE_RANKS: &[&str] = &["ranks=3 --split 1,0,1", "ranks=7"];
const GPUS: &[&str] = &[
    "--devices gpu0",
    "--devices gpu0,gpu0,gpu0 --split 300,400,350 --format sell",
    "--devices gpu0,cpu --format csr",
];
const ONE_GPU: &[&str] = &["--devices gpu0", "--devices gpu0 FUSE=0"];
#[cfg(feature = "mpi")]
const GPU_RANKS: &[&str] = &[
    "--devices gpu0 ranks=2 TRANSPORT=ipc",
    "--devices gpu0 ranks=4 TRANSPORT=ipc",
    "--devices gpu0 ranks=2 TRANSPORT=staging",
    "--devices gpu0 ranks=4 TRANSPORT=staging",
];

macro_rules! agree {
    ($($(#[$condition:meta])* $name:ident: $matrix:expr, $flags:literal, $variants:expr;)*) => {$(
        #[test]
        $(#[$condition])*
        fn $name() {
            digests_agree($matrix, $flags, $variants);
        }
    )*};
}

agree! {
    convdiff_on_shards: "convdiff:32", "", SHARDS;
    hepta_on_shards: "hepta:1000000", "--max-iters 50", &["THREADS=3 --devices cpu,cpu"];
    #[cfg_attr(not(matrices), ignore = "needs KERNWEAVE_MATRICES")]
    add20_on_shards: public_matrix("add20.mtx.gz"), "", SHARDS;
    #[cfg_attr(not(matrices), ignore = "needs KERNWEAVE_MATRICES")]
    long_rows_on_shards: public_matrix("hangGlider_2.mtx"), "--max-iters 40", SHARDS;

    #[cfg_attr(not(feature = "mpi"), ignore = "needs MPI")]
    convdiff_on_ranks: "convdiff:32", "", RANKS;
    #[cfg_attr(not(feature = "mpi"), ignore = "needs MPI")]
    fewer_rows_than_ranks: "hepta:3", "--method gmres --precond block-jacobi", IDLE_RANKS;
    #[cfg_attr(not(all(matrices, feature = "mpi")), ignore = "needs MPI and KERNWEAVE_MATRICES")]
    add20_on_ranks: public_matrix("add20.mtx.gz"), "", RANKS;

    #[cfg_attr(not(gpu), ignore = "needs a GPU")]
    convdiff_on_a_gpu: "convdiff:32", "", GPUS;
    #[cfg_attr(not(gpu), ignore = "needs a GPU")]
    hepta_on_a_gpu: "hepta:1000000", "--max-iters 50", ONE_GPU;
    #[cfg(matrices)]
    #[cfg_attr(not(gpu), ignore = "needs a GPU")]
    add20_on_a_gpu: public_matrix("add20.mtx.gz"), "", GPUS;
    #[cfg(matrices)]
    #[cfg_attr(not(gpu), ignore = "needs a GPU")]
    long_rows_on_a_gpu: public_matrix("hangGlider_2.mtx"), "--max-iters 40", ONE_GPU;
    #[cfg(feature = "mpi")]
    #[cfg_attr(not(gpu), ignore = "needs a GPU")]
    convdiff_on_ranks_of_a_gpu: "convdiff:32", "", GPU_RANKS;
    #[cfg(all(matrices, feature = "mpi"))]
    #[cfg_attr(not(gpu), ignore = "needs a GPU")]
    add20_on_ranks_of_a_gpu: public_matrix("add20.mtx.gz"), "", &GPU_RANKS[1..3];
}

#[test]
fn every_method_and_preconditioner_agrees_across_formats_and_shards() {
    for method in ["cg", "bicgstab", "gmres --restart 5"] {
        for precond in ["none", "jacobi", "block-jacobi", "chebyshev"] {
            let variants =
                ["--format sell --devices cpu,cpu", "--format csr --devices cpu,cpu,cpu"];
            digests_agree(
                "poisson:7",
                &format!("--method {method} --precond {precond}"),
                &variants,
            );
        }
    }
}

#[test]
#[cfg_attr(not(feature = "mpi"), ignore = "needs MPI")]
fn ranks_write_the_file_that_one_rank_writes() {
    let folder = tempfile::tempdir().unwrap();
    for kind in ["mtx", "npy"] {
        let solve =
            |out| kernweave(&format!("solve convdiff:6 --out {out}.{kind}")).in_folder(&folder);
        solve("one").exits(0);
        solve("three").ranks(3).exits(0);
        let read = |out| std::fs::read(folder.path().join(format!("{out}.{kind}"))).unwrap();
        assert!(read("one") == read("three"), "{kind}");
    }
}

#[test]
#[cfg_attr(not(feature = "mpi"), ignore = "needs MPI")]
fn devices_lists_every_shard_of_every_rank_once() {
    let listed = kernweave("devices --devices cpu,cpu").ranks(2).json();
    let shards = listed["shards"].as_array().unwrap();
    assert_eq!(Vec::from_iter(shards.iter().map(|it| it["rank"].as_u64().unwrap())), [0, 0, 1, 1]);
    assert!(shards.iter().all(|it| it["device"] == "cpu" && it["host"] == shards[0]["host"]));
}
