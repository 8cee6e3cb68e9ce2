//! Grids under `mpirun`.

use std::env;
use std::path::Path;

use kernweave::{Reduction, Result, World};
use tempfile::tempdir;

use crate::command::{BOUNDARIES, MODELS, digest};
use crate::common::{Run, kernweave};
use crate::halos::{Random, large_grid, small_grids};
use crate::{assert_fails, chains, elements, series, snapshots, worlds};

/// In the test's own process, starts that test again on some ranks, each with these devices. In
/// those processes, runs `check` with a folder that they share.
fn on_ranks(test: &str, ranks: usize, devices: &str, check: fn(&World, &Path) -> Result<()>) {
    if let Some(folder) = env::var_os("GRIDS_FOLDER") {
        return check(&worlds::on(devices).build().unwrap(), folder.as_ref()).unwrap();
    }
    let (folder, run) = (tempdir().unwrap(), Run::of(env::current_exe().unwrap()));
    let run =
        run.args(&format!("--exact ranks::{test} --include-ignored --test-threads 1 --nocapture"));
    let ran = run.env("GRIDS_FOLDER", folder.path()).ranks(ranks).exits(0);
    assert_eq!(ran.stdout.matches("1 passed").count(), ranks, "{ran}");
}

fn halos(world: &World, _: &Path) -> Result<()> {
    let mut random = Random(1);
    (0..2).try_for_each(|_| small_grids(world, &mut random))?;
    large_grid(world, &mut random)
}

#[test]
fn halos_hold_what_the_rules_say() {
    on_ranks("halos_hold_what_the_rules_say", 3, "cpu", halos);
}

#[test]
#[cfg_attr(not(gpu), ignore = "needs a GPU")]
fn halos_hold_what_the_rules_say_on_a_gpu() {
    on_ranks("halos_hold_what_the_rules_say_on_a_gpu", 2, "gpu0,gpu0", halos);
}

#[test]
fn chains_keep_their_bits() {
    on_ranks("chains_keep_their_bits", 3, "cpu", |_, _| {
        chains::ranks_agree(&worlds::on("cpu").chain(4).build()?)
    });
}

#[test]
#[cfg_attr(not(gpu), ignore = "needs a GPU")]
fn chains_keep_their_bits_on_a_gpu() {
    on_ranks("chains_keep_their_bits_on_a_gpu", 2, "cpu", |_, _| {
        chains::ranks_agree(&worlds::on("gpu0").chain(3).build()?)
    });
}

#[test]
fn each_axis_has_its_ranks() {
    on_ranks("each_axis_has_its_ranks", 6, "cpu,cpu", |world, _| {
        // Each rank holds two blocks along the last axis, so the ranks form 2 by 1 by 3.
        let (grid, rank) = (world.grid_in_blocks([4, 4, 12], [2, 1, 6])?, world.rank());
        let expected =
            [(rank / 3, 2, rank % 3 * 2 + 3), (0, 1, rank), (rank % 3, 3, rank / 3 * 9 + 3)];
        for (axis, expected) in expected.into_iter().enumerate() {
            let (ranks, mut sum) = (grid.ranks_along(axis)?, [rank as u64]);
            ranks.all_reduce(&mut sum[..], Reduction::Sum)?;
            assert_eq!((ranks.rank(), ranks.size(), sum[0] as usize), expected);
        }
        assert_fails(grid.ranks_along(3), "has no axis 3");
        assert_fails(world.grid_in_blocks([4, 4], [4, 3])?.ranks_along(0), "do not form a grid");
        Ok(())
    });
}

#[test]
fn all_ranks_get_the_error_that_one_meets() {
    on_ranks("all_ranks_get_the_error_that_one_meets", 3, "cpu", |world, folder| {
        let (grid, path) = (world.grid([9, 2])?, folder.join("u.npy"));
        let u = grid.field(|at| if at == [8, 1] { 1e300 } else { 1.0 })?;
        u.save(&path)?;
        assert_fails(grid.load::<f32>(&path), "the value at [8, 1] does not fit");
        assert_fails(u.save(folder.join("no/u.vti")), "does not exist");
        assert_fails(u.save(folder.join("no/u.png")), "does not exist");
        let name = if world.rank() == 2 { "v" } else { "u" };
        assert_fails(world.checkpoint().field(name, &u).save(&path), "different fields");
        assert_eq!(grid.load::<f64>(&path)?.digest()?, u.digest()?);
        Ok(())
    });
}

#[test]
fn any_element_goes_to_numpy_and_back() {
    on_ranks("any_element_goes_to_numpy_and_back", 3, "cpu", elements::there_and_back);
}

#[test]
fn vtk_reads_the_snapshots_and_series_of_ranks() {
    on_ranks("vtk_reads_the_snapshots_and_series_of_ranks", 3, "cpu", |world, folder| {
        snapshots::vtk_sees_the_geometry(world, folder)?;
        series::a_restart_keeps_all_results(world, folder)?;
        let (u, v) = (world.layout(9)?.zeros::<f64>()?, world.layout(9)?.zeros::<u8>()?);
        let snapshot = world.snapshot().field("u", &u);
        let snapshot = if world.rank() == 1 { snapshot.field("v", &v) } else { snapshot };
        assert_fails(snapshot.save(folder.join("odd.vti")), "different fields");
        Ok(())
    });
}

/// The most memory that this process has held, in bytes.
fn peak_memory() -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    1024 * line.trim_end_matches("kB").trim().parse::<usize>().unwrap()
}

#[test]
fn no_rank_gathers_a_field_to_write_or_read_it() {
    on_ranks("no_rank_gathers_a_field_to_write_or_read_it", 4, "cpu", |world, folder| {
        let (grid, before) = (world.grid([200, 200, 300])?, peak_memory());
        let u = grid.field(|[i, j, k]| (i * j + k) as f64)?;
        ["u.npy", "u.vti", "u.png"].iter().try_for_each(|name| u.save(folder.join(name)))?;
        world.checkpoint().field("u", &u).save(folder.join("run"))?;
        let expected = u.digest()?;
        drop(u);
        assert_eq!(grid.load::<f64>(folder.join("u.npy"))?.digest()?, expected);
        assert_eq!(world.resume(folder.join("run"))?.field::<f64>("u", &grid)?.digest()?, expected);
        // A quarter of the field is the rank's own.
        let share = (peak_memory() - before) as f64 / (8 * grid.points()) as f64;
        assert!((0.2..0.5).contains(&share), "a rank held {share} of the field");
        Ok(())
    });
}

fn ranks_give_the_same_digests_and_files(models: usize, devices: &str) {
    let folder = tempdir().unwrap();
    let read = |name: &str| std::fs::read(folder.path().join(name)).unwrap();
    for (n, (model, ending)) in
        MODELS.into_iter().zip(["npy", "vti", "png"]).enumerate().take(models)
    {
        let args = format!("step {model} --grid 11x12x13 --boundary {}", BOUNDARIES[(n + 1) % 3]);
        let run = |more: &str| kernweave(&args).args(more).in_folder(&folder);
        let alone = digest(run(&format!("--steps 9 --out alone.{ending}")));
        run("--steps 4 --checkpoint run --overwrite --devices").arg(devices).ranks(2 + n).exits(0);
        let resumed =
            run(&format!("--steps 9 --resume run --out ranks.{ending} --devices {devices}"));
        assert_eq!(digest(resumed.ranks([4, 5, 3][n])), alone);
        assert!(read(&format!("alone.{ending}")) == read(&format!("ranks.{ending}")));
    }
}

#[test]
fn a_run_resumes_on_other_ranks_with_the_same_result() {
    ranks_give_the_same_digests_and_files(3, "cpu");
}

#[test]
#[cfg_attr(not(gpu), ignore = "needs a GPU")]
fn a_run_resumes_on_other_ranks_with_the_same_result_on_a_gpu() {
    ranks_give_the_same_digests_and_files(1, "gpu0");
}
