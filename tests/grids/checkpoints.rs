//! Checkpoints through the library: across layouts, in NumPy, damaged and of old versions.

use std::fs;
use std::path::Path;

use kernweave::{Result, World};
use tempfile::tempdir;

use crate::assert_fails;
use crate::command::digest;
use crate::common::{data, kernweave, python};
use crate::worlds::on;

everywhere!(a_checkpoint_resumes_on_another_layout);

fn save(world: &World, path: &Path) -> Result<()> {
    let u = world.grid([5, 4, 3])?.field(|[i, j, k]| (12 * i + 3 * j + k) as f64 / 7.0)?;
    let (ids, mut t) = (world.layout(9)?.field(|i| i as u32)?, world.scalar(0.1_f32));
    t *= 2.0;
    let checkpoint = world.checkpoint().field("u", &u).field("ids", &ids).scalar("t", &t);
    checkpoint.number("step", 1_u64 << 60).text("case", "wärme").save(path)
}

fn resume(world: &World, path: &Path) -> Result<()> {
    let mut saved = world.resume(path)?;
    for _twice in 0..2 {
        let u = saved.field::<f64>("u", &*world.grid([5, 4, 3])?)?.to_vec()?;
        assert!(u.into_iter().eq((0..60).map(|n| f64::from(n) / 7.0)));
    }
    assert!(saved.field::<u32>("ids", &world.layout(9)?)?.to_vec()?.into_iter().eq(0..9));
    assert_eq!((saved.number("t")?, saved.number("step")?), (0.2_f32, 1_u64 << 60));
    assert_eq!(saved.text("case")?, "wärme");
    Ok(())
}

fn a_checkpoint_resumes_on_another_layout(world: &World) -> Result<Vec<u8>> {
    let (folder, other) = (tempdir().unwrap(), on("cpu,cpu,cpu,cpu,cpu,cpu").build()?);
    let path = folder.path().join("run");
    save(&other, &path)?;
    resume(world, &path)?;
    save(world, &path)?;
    resume(&other, &path)?;
    Ok(fs::read(path).unwrap())
}

#[test]
fn numpy_opens_a_checkpoint_and_can_write_one() -> Result<()> {
    let (folder, world) = (tempdir().unwrap(), on("cpu,cpu,cpu,cpu").build()?);
    save(&world, &folder.path().join("run.npz"))?;
    let script = r#"
import numpy as np
run = np.load("run.npz")
assert run.zip.testzip() is None and run["kernweave_format"] == 1
assert np.array_equal(run["u"], np.arange(60).reshape(5, 4, 3) / 7)
assert run["ids"].dtype == np.uint32 and run["ids"].tolist() == list(range(9))
assert (run["t"], run["step"], run["case"]) == (np.float32(0.2), 2**60, "wärme")
np.savez("again.npz", **{**run, "u": np.asfortranarray(run["u"])})
np.savez_compressed("small.npz", **run)
np.savez_compressed("odd.npz", **{**run, "u": np.asfortranarray(run["u"], ">f8")})
"#;
    python(script).in_folder(&folder).exits(0);
    for world in [on("cpu").build()?, world] {
        let names = ["again.npz", "small.npz", "odd.npz"];
        names.iter().try_for_each(|name| resume(&world, &folder.path().join(name)))?;
    }
    Ok(())
}

#[test]
fn a_compressed_checkpoint_of_many_pieces_resumes_unless_it_is_damaged() {
    let folder = tempdir().unwrap();
    let step = |args| kernweave("step wave --grid 90x100x110").args(args).in_folder(&folder);
    step("--steps 1 --checkpoint run.npz").exits(0);
    let script = r#"
import numpy as np
np.savez_compressed("small.npz", **np.load("run.npz"))
damaged = bytearray(open("small.npz", "rb").read())
damaged[len(damaged) // 4] ^= 1
open("damaged.npz", "wb").write(damaged)
"#;
    python(script).in_folder(&folder).exits(0);
    let expected = digest(step("--steps 3"));
    let resumed = || step("--steps 3 --resume small.npz");
    assert_eq!(digest(resumed()), expected);
    assert_eq!(digest(resumed().args("--devices cpu,cpu,cpu")), expected);
    if cfg!(feature = "mpi") {
        assert_eq!(digest(resumed().ranks(3)), expected);
    }
    step("--steps 3 --resume damaged.npz").exits(2).says("damaged in `u`");
}

#[test]
fn a_damaged_or_mismatched_checkpoint_is_refused_with_the_cause() -> Result<()> {
    let (folder, world) = (tempdir().unwrap(), on("cpu,cpu,cpu").build()?);
    let (path, grid) = (folder.path().join("run"), world.grid([5, 4, 3])?);
    save(&world, &path)?;
    let mut saved = world.resume(&path)?;
    assert_fails(saved.field::<f32>("u", &grid), "of f64, but this run needs (5, 4, 3) of f32");
    assert_fails(saved.field::<f64>("u", &world.layout(60)?), "this run needs (60,)");
    assert_fails(saved.field::<f64>("v", &grid), r#"no array `v`, only ["ids", "u"]"#);
    assert_fails(saved.number::<u32>("step"), "does not fit into u32");
    assert_fails(saved.number::<f64>("case"), "is text");

    let mut bytes = fs::read(&path).unwrap();
    let at = bytes.windows(8).position(|value| value == (59.0_f64 / 7.0).to_le_bytes()).unwrap();
    bytes[at] ^= 1;
    fs::write(&path, &bytes).unwrap();
    assert_fails(resume(&world, &path), "damaged in `u`: the checksum is wrong");
    fs::write(&path, &bytes[..at]).unwrap();
    assert_fails(resume(&world, &path), "cut short");
    Ok(())
}

#[test]
fn a_checkpoint_that_is_refused_leaves_the_one_before() -> Result<()> {
    let (folder, world) = (tempdir().unwrap(), on("cpu").build()?);
    let (path, stranger) = (folder.path().join("run"), on("cpu").build()?.scalar(1.0));
    save(&world, &path)?;
    assert_fails(world.checkpoint().number("n", [0.0; 9000]).save(&path), "too large");
    assert_fails(world.checkpoint().number("n", 1).text("n", "").save(&path), "used twice");
    assert_fails(world.checkpoint().scalar("t", &stranger).save(&path), "different worlds");
    resume(&world, &path)
}

/// The file is as version 1 first wrote it. It is never written again.
#[test]
fn a_checkpoint_of_version_1_resumes() -> Result<()> {
    let world = on("cpu,cpu,cpu,cpu").build()?;
    let mut saved = world.resume(data("grids/version_1.npz"))?;
    let u = saved.field::<f64>("u", &*world.grid([2, 3, 4])?)?.to_vec()?;
    assert!(u.into_iter().eq((0..24).map(f64::from)));
    assert_eq!((saved.number("t")?, saved.number("steps")?), (0.1, -7));
    Ok(())
}
