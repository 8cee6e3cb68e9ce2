//! Ranks that see different files under one name, as on hosts that share no folder.

use std::fs;
use std::path::PathBuf;

use kernweave::Result;
use tempfile::{TempDir, tempdir};

use crate::command::digest;
use crate::common::{Run, kernweave};
use crate::worlds::on;

/// The working folders of three ranks, of which the first two share theirs.
struct Hosts(TempDir);

impl Hosts {
    fn new() -> Self {
        let hosts = Self(tempdir().unwrap());
        ["a", "b"].iter().for_each(|name| fs::create_dir(hosts.path(name)).unwrap());
        hosts
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn run(&self, args: &str) -> Run {
        kernweave(args).ranks_in(["a", "a", "b"].map(|name| self.path(name)))
    }
}

fn on_this_host(ranks: &str) -> String {
    format!("{ranks} on {}", gethostname::gethostname().display())
}

/// The copies differ in one point of rank 0's part, beyond the first MiB of the files.
#[test]
fn copies_of_an_input_must_be_equal() -> Result<()> {
    let (hosts, world) = (Hosts::new(), on("cpu").build()?);
    let save = |host: &str, odd: f64| {
        let u = world.grid([900, 600])?.field(|at| if at == [290, 5] { odd } else { 1.0 })?;
        u.save(hosts.path(host).join("u.npy"))?;
        let state = world.checkpoint().field("u", &u).number("steps", 0).text("model", "heat");
        state.text("boundary", "zero").save(hosts.path(host).join("run"))
    };
    save("a", 2.0)?;
    for input in ["--init u.npy", "--resume run"] {
        let args = format!("step heat --grid 900x600 --steps 1 {input}");
        save("b", 3.0)?;
        let ran = hosts.run(&args).exits(2);
        ran.says("different files").says(&on_this_host("ranks 0-1")).says(&on_this_host("rank 2"));
        save("b", 2.0)?;
        assert_eq!(digest(hosts.run(&args)), digest(kernweave(&args).in_folder(hosts.path("a"))));
    }
    Ok(())
}

#[test]
fn a_file_that_one_host_lacks_is_reported_with_the_rank_and_the_host() {
    let hosts = Hosts::new();
    let first = kernweave("step heat --grid 8 --steps 1 --out u.npy --checkpoint run");
    first.env("KERNWEAVE_RECORD", "r").in_folder(hosts.path("a")).exits(0);
    for args in [
        "step heat --grid 8 --steps 1 --init u.npy",
        "step heat --grid 8 --steps 1 --resume run",
        "solve poisson:2 --rhs u.npy",
        "diff r r",
    ] {
        hosts.run(args).exits(2).says("No such file").says(&on_this_host("rank 2"));
    }
    fs::copy(hosts.path("a/r"), hosts.path("b/r")).unwrap();
    assert_eq!(hosts.run("diff r r").json()["agree"], true);
}

#[test]
fn a_folder_that_the_ranks_do_not_share_is_found_before_the_work() {
    let hosts = Hosts::new();
    for args in [
        "step heat --grid 8x8 --steps 1e15 --out u.npy",
        "step heat --grid 8x8 --steps 1e15 --checkpoint run",
        "solve missing.mtx --out x.mtx",
    ] {
        hosts.run(args).exits(3).says("all ranks share").says(&on_this_host("rank 2"));
    }
    assert_eq!(hosts.path("a").read_dir().unwrap().count(), 0);
    hosts.run("step heat --grid 8x8 --steps 1 --out u.png").exits(0);
    assert!(hosts.path("a/u.png").exists());
}

#[test]
fn the_ranks_make_one_new_project_and_refuse_a_second_together() {
    let hosts = Hosts::new();
    assert_eq!(hosts.run("new two").json()["name"], "two");
    assert!(hosts.path("a/two/Cargo.toml").exists() && !hosts.path("b/two").exists());
    let ran = hosts.run("new two").exits(2);
    assert_eq!(ran.stderr.matches("not an empty folder").count(), 1, "{ran}");
}
