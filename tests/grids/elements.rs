//! Fields and scalars of small integers, arrays and structs, in files that NumPy reads and writes.

use std::fmt::Debug;
use std::path::Path;

use bytemuck::{Pod, Zeroable};
use kernweave::{Field, Result, World};
use tempfile::tempdir;

use crate::common::python;
use crate::worlds::on;
use crate::{assert_fails, on_shards, python_in};

#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
struct Particle {
    at: [f32; 2],
    id: u32,
}

const PARTICLE: Particle = Particle { at: [0.5, -1.0], id: 7 };
const SEED: u64 = u64::MAX - 1;

/// What the fields and scalars hold, as NumPy makes it.
const EXPECTED: &str = r#"
import numpy as np
count = lambda *shape: np.arange(np.prod(shape)).reshape(shape)
particle = np.dtype([("at", "<f4", (2,)), ("id", "<u4")])
particles = np.zeros((7, 2), particle)
particles["at"], particles["id"] = count(7, 2, 2), count(7, 2)
fields = {
    "mask": (count(4, 5, 6) % 2).astype("u1"),
    "level": (count(9) - 300).astype("i2"),
    "f": count(4, 5, 6, 19).astype("f8"),
    "stress": count(7, 2, 2, 3).astype("f4"),
    "particles": particles,
}
"#;

const CHECK_AND_REWRITE: &str = r#"
run = dict(np.load("run.npz"))
for name, expected in fields.items():
    plain = expected.view("V12") if name == "particles" else expected
    np.save("numpy.npy", plain)
    assert open("numpy.npy", "rb").read() == open(f"{name}.npy", "rb").read(), name
    assert run[name].dtype == plain.dtype and np.array_equal(run[name], plain), name
    other = expected.dtype if name == "particles" else ">i4"
    np.save(f"{name}-other.npy", expected.astype(other))
    np.save(f"{name}-fortran.npy", np.asfortranarray(expected))
    np.save(f"{name}-both.npy", np.asfortranarray(expected, other))
    swapped = expected.dtype if name == "particles" else expected.dtype.newbyteorder()
    run[name] = np.asfortranarray(expected, swapped)
assert run["seed"].dtype == np.uint64 and run["seed"] == 2**64 - 2
assert run["small"].dtype == np.int64 and run["small"] == -5
assert run["frame"].dtype == np.float32 and np.array_equal(run["frame"], count(2, 3))
assert run["first"].view(particle)["id"] == 7
run["frame"] = np.asfortranarray(run["frame"], "f8")
np.savez_compressed("edited.npz", **run)
"#;

#[track_caller]
fn assert_comes_back<T: Pod + PartialEq + Debug>(
    world: &World,
    folder: &Path,
    name: &str,
    field: &Field<T>,
) -> Result<()> {
    let expected = field.to_vec()?;
    for form in ["", "-other", "-fortran", "-both"] {
        let path = folder.join(format!("{name}{form}.npy"));
        assert_eq!(field.layout().load::<T>(&path)?.to_vec()?, expected, "{name}{form}");
        field.compare(&path, 0.0, 0.0)?;
    }
    for file in ["run.npz", "edited.npz"] {
        let resumed = world.resume(folder.join(file))?.field::<T>(name, field.layout())?;
        assert_eq!(resumed.to_vec()?, expected, "{name} of {file}");
    }
    Ok(())
}

pub fn there_and_back(world: &World, folder: &Path) -> Result<()> {
    use std::array::from_fn;
    let (solid, plane) = (world.grid([4, 5, 6])?, world.grid([7, 2])?);
    let mask = solid.field(|[_, _, k]| (k % 2) as u8)?;
    let level = world.layout(9)?.field(|i| i as i16 - 300)?;
    let f: Field<[f64; 19]> =
        solid.field(|[i, j, k]| from_fn(|q| (((i * 5 + j) * 6 + k) * 19 + q) as f64))?;
    let stress: Field<[[f32; 3]; 2]> =
        plane.field(|[i, j]| from_fn(|a| from_fn(|b| (12 * i + 6 * j + 3 * a + b) as f32)))?;
    let particles = plane.field(|[i, j]| Particle {
        at: from_fn(|a| (4 * i + 2 * j + a) as f32),
        id: (2 * i + j) as u32,
    })?;
    let frame = [[0.0_f32, 1.0, 2.0], [3.0, 4.0, 5.0]];
    let (seed, small, frame_scalar) =
        (world.scalar(SEED), world.scalar(-5_i8), world.scalar(frame));

    macro_rules! with_fields {
        ($($field:ident),*) => {
            $($field.save(folder.join(concat!(stringify!($field), ".npy")))?;)*
            let checkpoint = world.checkpoint()$(.field(stringify!($field), &$field))*;
            let checkpoint = checkpoint.scalar("seed", &seed).scalar("small", &small);
            let checkpoint = checkpoint.scalar("frame", &frame_scalar).number("first", PARTICLE);
            checkpoint.save(folder.join("run.npz"))?;
            python_in(world, folder, &[EXPECTED, CHECK_AND_REWRITE].concat());
            $(assert_comes_back(world, folder, stringify!($field), &$field)?;)*
        };
    }
    with_fields!(mask, level, f, stress, particles);
    for file in ["run.npz", "edited.npz"] {
        let saved = world.resume(folder.join(file))?;
        assert_eq!((saved.number("seed")?, saved.number("small")?), (SEED, -5_i8));
        assert_eq!(saved.number::<[[f32; 3]; 2]>("frame")?, frame);
        assert_eq!(saved.number::<Particle>("first")?, PARTICLE);
    }
    Ok(())
}

#[test]
fn any_element_goes_to_numpy_and_back() {
    on_shards(there_and_back);
}

#[test]
fn an_element_may_lie_across_two_slabs() -> Result<()> {
    let (folder, world) = (tempdir().unwrap(), on("cpu,cpu,cpu").build()?);
    let grid = world.grid([200, 300])?;
    let f: Field<[f64; 19]> =
        grid.field(|[i, j]| std::array::from_fn(|q| ((i * 300 + j) * 19 + q) as f64))?;
    world.checkpoint().field("f", &f).save(folder.path().join("run.npz"))?;
    let script = r#"
import numpy as np
f = np.load("run.npz")["f"]
assert np.array_equal(f, np.arange(200 * 300 * 19).reshape(200, 300, 19))
np.save("f", np.asfortranarray(f))
"#;
    python(script).in_folder(&folder).exits(0);
    assert_eq!(grid.load::<[f64; 19]>(folder.path().join("f.npy"))?.digest()?, f.digest()?);
    Ok(())
}

#[test]
fn what_does_not_match_an_element_is_refused_with_the_cause() -> Result<()> {
    let (folder, world) = (tempdir().unwrap(), on("cpu,cpu,cpu").build()?);
    let (grid, path) = (world.grid([4, 5])?, |name| folder.path().join(name));
    let v = grid.field(|at| [1.0, if at == [3, 2] { 256.0 } else { 2.0 }])?.named("v");
    let particles = grid.field(|_| PARTICLE)?.named("p");
    v.save(path("v.npy"))?;
    particles.save(path("p.npy"))?;
    assert_fails(grid.load::<[u8; 2]>(path("v.npy")), "value at [3, 2, 1] does not fit into u8");
    assert_fails(grid.load::<[f64; 3]>(path("v.npy")), "(4, 5, 2), but (4, 5, 3) is needed");
    assert_fails(grid.load::<f64>(path("v.npy")), "(4, 5, 2), but (4, 5) is needed");
    assert_fails(
        grid.load::<f64>(path("p.npy")),
        "structs of 12 bytes, which cannot be read as f64",
    );
    assert_fails(grid.load::<u128>(path("p.npy")), "cannot be read as structs of 16 bytes");
    let flat = grid.field(|_| [1.0, 2.0])?.named("v");
    assert_fails(flat.compare(path("v.npy"), 0.0, 0.0), "v[3, 2] is [1.0, 2.0]");
    flat.compare(path("v.npy"), 0.0, 254.0)?;

    assert_fails(particles.save(path("p.vti")), "`p` holds structs of 12 bytes, which VTK cannot");
    assert_fails(particles.save(path("p.png")), "one number a point");
    assert_fails(v.save(path("v.png")), "not a `[f64; 2]`");
    assert_fails(world.layout(3)?.zeros::<[f64; 2]>()?.save(path("v.mtx")), "vectors of floats");
    grid.field(|[i, _]| i as u8)?.save(path("mask.png"))?;

    let checkpoint = world.checkpoint().field("v", &v).number("seed", SEED);
    checkpoint.number("g", [0.0, 0.5]).save(path("run.npz"))?;
    let mut saved = world.resume(path("run.npz"))?;
    assert_fails(saved.field::<[f32; 2]>("v", &grid), "this run needs (4, 5, 2) of f32");
    assert_fails(saved.number::<i64>("seed"), "18446744073709551614, which does not fit into i64");
    assert_fails(saved.number::<f64>("g"), "is (2,) of f64, which does not fit into f64");
    assert_fails(saved.number::<[u8; 2]>("g"), "is 5e-1 at [1]");
    Ok(())
}
