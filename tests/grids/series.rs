//! Series by time: killed, resumed, edited, and read by VTK.

use std::path::Path;
use std::process::Stdio;
use std::{env, fs, thread};

use kernweave::{Field, Result, Series, World};
use tempfile::tempdir;

use crate::common::{Run, python};
use crate::snapshots::READER;
use crate::worlds::on;
use crate::{assert_fails, on_shards, python_in};

/// `listed(path)` has the time and the values of `u` for each file of a list. VTK's parser reads
/// the list, since the reader of `.pvd` files is ParaView's own.
const LISTED: &str = r#"
from vtkmodules.vtkIOXMLParser import vtkXMLDataParser

def listed(path):
    parser = vtkXMLDataParser()
    parser.SetFileName(path)
    assert parser.Parse() and parser.GetRootElement().GetAttribute("type") == "Collection"
    collection = parser.GetRootElement().FindNestedElementWithName("Collection")
    sets = map(collection.GetNestedElement, range(collection.GetNumberOfNestedElements()))
    return [(float(s.GetAttribute("timestep")), values(image(s.GetAttribute("file")), "u")) for s in sets]
"#;

fn add(world: &World, series: &mut Series, time: f64, value: f64) -> Result<()> {
    let u = world.grid([4, 3])?.field(|_| value)?;
    series.add(time, world.snapshot().field("u", &u))
}

pub fn a_restart_keeps_all_results(world: &World, folder: &Path) -> Result<()> {
    let path = folder.join("a & <b>.pvd");
    let mut first = world.series(&path)?;
    [0.0, 0.1, 0.1 + 0.2].into_iter().try_for_each(|time| add(world, &mut first, time, 1.0))?;
    assert_fails(add(world, &mut first, 0.1 + 0.2, 1.0), "times must ascend");
    assert_fails(add(world, &mut first, f64::NAN, 1.0), "NaN is not a time");
    assert_fails(world.series(&path), "results of an earlier run");

    let mut second = world.resume_series(&path, 0.1)?;
    [0.1, 0.2].into_iter().try_for_each(|time| add(world, &mut second, time, 2.0))?;
    assert_fails(add(world, &mut first, 0.4, 1.0), "another job or an editor has changed it");
    let script = r#"
states = lambda path: [(time, u[0]) for time, u in listed(path)]
assert states("a & <b>.pvd") == [(0, 1), (0.1, 1), (0.2, 2)]
assert states("a & <b>-old1.pvd") == [(0, 1), (0.1, 1), (0.1 + 0.2, 1)]
"#;
    python_in(world, folder, &[READER, LISTED, script].concat());
    Ok(())
}

#[test]
fn a_restart_lists_no_stale_time_and_keeps_all_results() {
    on_shards(a_restart_keeps_all_results);
}

#[test]
fn files_that_are_not_the_series_own_are_left_alone() -> Result<()> {
    let (folder, world) = (tempdir().unwrap(), on("cpu").build()?);
    let file = |name: &str| folder.path().join(name);
    let path = file("run.pvd");
    fs::write(file("run-000000.vti"), "mine").unwrap();
    // A list that is missing or empty holds no results.
    world.resume_series(&path, 5.0)?;
    let mut series = world.series(&path)?;
    [0.0, 1.0].into_iter().try_for_each(|time| add(&world, &mut series, time, 1.0))?;
    assert_eq!(fs::read(file("run-000000.vti")).unwrap(), b"mine");

    let list = fs::read_to_string(&path).unwrap();
    let foreign = [
        ("notes".into(), "line 1: not a series as kernweave writes it"),
        (list.replace("run-000002", "other"), "line 5: not a series"),
        (list.replace("<Collection>", "<Collection><!-- Re = 100 -->"), "a comment"),
    ];
    for (text, cause) in foreign {
        fs::write(&path, &text).unwrap();
        assert_fails(world.series(&path), cause);
        assert_fails(world.resume_series(&path, 1.0), cause);
        assert_eq!(fs::read_to_string(&path).unwrap(), text);
    }

    fs::write(&path, &list).unwrap();
    fs::remove_file(file("run-000001.vti")).unwrap();
    assert_fails(world.resume_series(&path, 1.0), "it lists run-000001.vti, which is gone");
    let pruned = list.lines().filter(|line| !line.contains("run-000001"));
    fs::write(&path, pruned.collect::<String>()).unwrap();
    add(&world, &mut world.resume_series(&path, 1.0)?, 2.0, 1.0)?;
    assert!(file("run-000003.vti").exists());

    assert_fails(world.series(file("run.vti")), "must end in .pvd");
    assert_fails(world.series(file("no/run.pvd")), "does not exist");
    Ok(())
}

/// Lets u = n + t grow from t = 0 for ever, with one checkpoint at t = 0.5. If there is a checkpoint,
/// goes on from it ten times as fast until t = 2.
fn grow(world: &World) -> Result<()> {
    let grid = world.grid([150, 200])?;
    let is_resumed = Path::new("run.npz").exists();
    let (mut u, start, mut series) = if is_resumed {
        let mut saved = world.resume("run.npz")?;
        let start = saved.number("t")?;
        (saved.field("u", &grid)?, start, world.resume_series("run.pvd", start)?)
    } else {
        (grid.field(|[i, j]| (200 * i + j) as f64)?, 0.0, world.series("run.pvd")?)
    };
    series.add(start, world.snapshot().field("u", &u))?;
    let (rate, end) = if is_resumed { (10.0, 2.0) } else { (1.0, 1e3) };
    let step = |u: &mut Field<f64>, clock: &mut kernweave::Clock<f64>| {
        let gain = rate * clock.clip(0.0625);
        u.set(&*u + &gain);
    };
    world.march_to(end, 0.25, &mut world.scalar(start), &mut u, step, |u, t| {
        series.add(t, world.snapshot().field("u", u))?;
        match t == 0.5 {
            true => world.checkpoint().field("u", u).number("t", t).save("run.npz"),
            false => Ok(()),
        }
    })?;
    Ok(())
}

#[test]
fn a_killed_series_lists_whole_files_and_goes_on() -> Result<()> {
    if env::var_os("GRIDS_GROW").is_some() {
        return grow(&World::from_env()?);
    }
    let folder = tempdir().unwrap();
    let run = || {
        let test = "--exact series::a_killed_series_lists_whole_files_and_goes_on --nocapture";
        Run::of(env::current_exe().unwrap()).args(test).env("GRIDS_GROW", "1").in_folder(&folder)
    };
    let mut command = run().env("KERNWEAVE_DEVICES", "cpu,cpu,cpu").command();
    let mut child = command.stdout(Stdio::null()).spawn().unwrap();
    // The kill comes as soon as a snapshot well past the checkpoint is seen in the making.
    let is_writing = || {
        let mut names = folder.path().read_dir().unwrap().map(|entry| entry.unwrap().file_name());
        names.any(|name| (".run-000006"..".run-1").contains(&name.to_str().unwrap()))
    };
    while !is_writing() {
        assert_eq!(child.try_wait().unwrap(), None);
        thread::yield_now();
    }
    child.kill().unwrap();
    assert_eq!(child.wait().unwrap().code(), None);

    let check = |script| python(&[READER, LISTED, script].concat()).in_folder(&folder).exits(0);
    let killed = r#"
import os
sets = listed("run-old1.pvd" if os.path.exists("run-old1.pvd") else "run.pvd")
assert len(sets) >= 6
for n, (time, u) in enumerate(sets):
    assert time == n / 4 and np.array_equal(u, np.arange(30000) + time)
"#;
    check(killed);
    let resumed = if cfg!(feature = "mpi") { run().ranks(2) } else { run() };
    resumed.exits(0).says("run-old1.pvd keeps the later snapshots");
    check(killed);
    check(
        r#"
import glob
sets = listed("run.pvd")
assert [time for time, _ in sets] == [n / 4 for n in range(9)]
for time, u in sets:
    assert np.array_equal(u, np.arange(30000) + time + 9 * max(time - 0.5, 0))
assert not glob.glob(".*.partial")
"#,
    );
    Ok(())
}
