//! Maps, the matrices that get their values through them, and meshes.

#[macro_use]
#[path = "../conformance/worlds.rs"]
mod worlds;

/// Checks that also run on three ranks of two shards each.
macro_rules! everywhere_and_on_ranks {
    ($($check:ident),* $(,)?) => {
        everywhere!($($check),*);

        #[test]
        #[cfg_attr(not(feature = "mpi"), ignore = "needs MPI")]
        fn all_hold_on_three_ranks() {
            $crate::common::on_ranks(&[3], |world| {
                $(assert_eq!($check(world)?, $check(&world.local())?);)*
                Ok(())
            });
        }
    };
}

mod assembly;
mod blocks;
#[path = "../common/mod.rs"]
mod common;
mod examples;
mod geometry;
mod kernels;
mod maps;
mod output;
mod products;
mod reading;
mod refusals;
mod values;

use kernweave::{Mesh, Result, World};

/// Seeded numbers that look random.
struct Dice(u64);

impl Dice {
    fn bits(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb) >> 1
    }

    fn below(&mut self, limit: usize) -> usize {
        (self.bits() >> 20) as usize % limit
    }

    /// Their sums depend on their order.
    fn floats(&mut self, count: usize) -> Vec<f64> {
        (0..count)
            .map(|_| (self.below(1 << 40) as f64 / 7e11 - 0.8) * 3_f64.powi(self.below(9) as i32))
            .collect()
    }

    /// For each point, between `lengths[0]` and `lengths[1]` targets, which may repeat.
    fn lists(&mut self, points: usize, targets: usize, lengths: [usize; 2]) -> Vec<Vec<usize>> {
        let list = |_| {
            let length = lengths[0] + self.below(lengths[1] - lengths[0] + 1);
            (0..length).map(|_| self.below(targets)).collect()
        };
        (0..points).map(list).collect()
    }
}

fn fixture(name: &str) -> std::path::PathBuf {
    common::data("meshes/files").join(format!("{name}.msh"))
}

fn mesh(world: &World, name: &str) -> Result<Mesh> {
    Mesh::read(world, fixture(name))
}

/// Has Gmsh make meshes, each from the arguments of `make.py` with the file's name.
fn gmsh(folder: &std::path::Path, meshes: &[&str]) {
    let script = "import sys; sys.dont_write_bytecode = True; sys.path.insert(0, sys.argv[1])
from make import make
for words in sys.argv[2:]: make(*words.split())";
    let python = common::python(script).arg(common::data("meshes")).in_folder(folder);
    meshes.iter().fold(python, common::Run::arg).exits(0);
}
