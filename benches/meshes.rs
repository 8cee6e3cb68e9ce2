//! Times the set-up and the assembly of `examples/fem` on tetrahedra, and prints a line of JSON.
//! Usage: `meshes MESH.msh [FOLDER]`. The folder gets the same problem for `assembly_peer.cu`.

#[allow(dead_code, reason = "some kernels serve the example alone")]
#[path = "../examples/fem/kernels.rs"]
mod kernels;

use std::fs;
use std::path::Path;
use std::time::Instant;

use kernweave::{Field, Matrix, Mesh, Result, World, launch, scan, sort, sum};
use serde_json::{Map, Value, json};

/// The median µs of a turn, from an idle device to an idle device.
fn micros(world: &World, turns: u64, mut turn: impl FnMut() -> Result<()>) -> Result<f64> {
    let mut samples = Vec::new();
    for _ in 0..7 {
        let start = Instant::now();
        world.repeat(turns, &mut turn)?;
        world.sync()?;
        samples.push(1e6 * start.elapsed().as_secs_f64() / turns as f64);
    }
    // The first two compile the code and capture the graphs.
    samples[2..].sort_by(f64::total_cmp);
    Ok(samples[4])
}

/// A figure of this process in MiB, such as `VmRSS`.
fn host_memory(name: &str) -> f64 {
    let status = fs::read_to_string("/proc/self/status").expect("this is Linux");
    let line = status.lines().find(|line| line.starts_with(name)).expect("the kernel reports it");
    line.split_whitespace().nth(1).and_then(|kib| kib.parse::<f64>().ok()).expect("it is in KiB")
        / 1024.0
}

/// One rank writes the arrays as they are in memory.
fn export(folder: &Path, mesh: &Mesh, u: &Field<f64>, a: &Matrix<f64>) -> Result<()> {
    let write =
        |name: &str, bytes: &[u8]| fs::write(folder.join(name), bytes).expect("the folder exists");
    let narrow = |indices: &[usize]| Vec::from_iter(indices.iter().map(|&index| index as u32));
    let (mut corners, csr) = (Vec::new(), a.to_csr()?);
    mesh.corners().for_each(|_, nodes| corners.extend(nodes))?;
    write("corners", bytemuck::cast_slice(&narrow(&corners)));
    write("starts", bytemuck::cast_slice(&narrow(&csr.starts)));
    write("columns", bytemuck::cast_slice(&narrow(&csr.columns)));
    write("values", bytemuck::cast_slice(&csr.values));
    write("xyz", bytemuck::cast_slice(&mesh.coordinates().to_vec()?));
    write("u", bytemuck::cast_slice(&u.to_vec()?));
    Ok(())
}

fn main() -> Result<()> {
    let mut args = std::env::args().skip(1).filter(|arg| !arg.starts_with("--"));
    let Some(path) = args.next().filter(|path| path.ends_with(".msh")) else {
        eprintln!(
            "meshes: no .msh file is given, so nothing is timed; see benches/peers/meshes.py"
        );
        return Ok(());
    };
    let world = World::from_env()?;
    world.layout(1)?.zeros::<f64>()?.digest()?;
    let (mut report, mut clock, idle) = (Map::new(), Instant::now(), host_memory("VmRSS"));
    let mut note = |name: &str, value: Value| report.insert(name.into(), value);
    let mut lap = || json!(std::mem::replace(&mut clock, Instant::now()).elapsed().as_secs_f64());

    let mesh = Mesh::read(&world, path)?;
    note("read s", lap());
    let (corners, fixed) = (mesh.corners(), mesh.boundary_nodes()?);
    note("boundary s", lap());
    let (around, mut a) = (corners.transposed()?, Matrix::of_elements(corners)?);
    note("pattern s", lap());

    let (mut u, mut f, mut b) =
        (mesh.nodes().zeros()?, mesh.nodes().zeros()?, mesh.nodes().zeros()?);
    let (mut local, mut lacks) = (mesh.cells().zeros()?, mesh.cells().zeros()?);
    launch(kernels::Solution, (&mut u, &mut f), (mesh.coordinates(), 3));
    let elements = |local: &mut _, lacks: &mut _| {
        let inputs = (corners.of(mesh.coordinates()), corners.of(&u), corners.of(&f));
        launch(kernels::Element::<4>, (local, lacks), inputs);
    };
    let on_gpu = mesh.cells().shards()[0].device != "cpu";
    let turns = if on_gpu && world.ranks() == 1 { 20 } else { 1 };
    let mut time = |name: &str, turn: &mut dyn FnMut()| {
        let turn = || {
            turn();
            Ok(())
        };
        micros(&world, turns, turn).map(|micros| note(name, json!(micros)))
    };
    time("assembly µs", &mut || {
        elements(&mut local, &mut lacks);
        a.assemble(&local, corners);
        around.of_parts(&lacks).sum_into(&mut b);
    })?;
    let own = mesh.cells().shards().into_iter().filter(|shard| shard.rank == world.rank());
    let memory = [
        own.map(|shard| shard.bytes as f64).sum::<f64>() / 1048576.0,
        host_memory("VmRSS") - idle,
        host_memory("VmHWM") - idle,
    ];
    time("elements µs", &mut || elements(&mut local, &mut lacks))?;
    time("matrix µs", &mut || a.assemble(&local, corners))?;
    time("vector µs", &mut || around.of_parts(&lacks).sum_into(&mut b))?;
    args.next().map_or(Ok(()), |folder| export(folder.as_ref(), &mesh, &u, &a))?;
    let mut product = u.zeros_like()?;
    time("product µs", &mut || a.apply(&mut product, &u))?;
    time("Dirichlet µs", &mut || a.impose(&mut b, &fixed, &u))?;
    let check = sum(&b).get()?;
    let values = a.entry_layout()?.field(|entry| entry as f64)?;
    time("new values µs", &mut || a.set_values(&values))?;

    let random =
        mesh.cells().field(|cell| (cell as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32)?;
    let mut keys = random.zeros_like()?;
    note("scan µs", json!(micros(&world, 1, || scan(&mut keys).map(drop))?));
    let sorted = micros(&world, 1, || {
        keys.set(&random);
        sort(&mut keys).map(drop)
    });
    note("sort µs", json!(sorted?));
    for (name, mib) in ["device MiB", "host MiB", "host's peak MiB"].into_iter().zip(memory) {
        note(name, json!(mib));
    }
    note(
        "problem",
        json!({"cells": mesh.cells().points(), "entries": a.entries(), "format": a.format(), "check": check}),
    );
    println!("{}", Value::Object(report));
    Ok(())
}
