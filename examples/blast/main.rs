//! A bubble of gas bursts in a closed vessel, by explicit finite volumes on any mesh.
//! Usage: `blast MESH.msh [SERIES.pvd]`.

mod kernels;

use kernels::{Advance, Bubble, Flux, Rate, State};
use kernweave::{Error, Field, Mesh, Result, World, launch, max, sum};

const FRAMES: usize = 5;
const STEPS_A_FRAME: u64 = 40;

fn main() -> Result<()> {
    let mut args = std::env::args_os().skip(1);
    let path = args.next().ok_or(Error::Input("usage: blast MESH.msh [SERIES.pvd]".into()))?;
    let world = World::from_env()?;
    let mesh = Mesh::read(&world, path)?;
    let mut series = args.next().map(|path| world.series(path)).transpose()?;

    let faces = mesh.faces()?;
    let (between, around) = (faces.cells(), faces.cells().transposed()?);
    let (normals, volumes) = (faces.normals()?, mesh.volumes()?);
    let (mut fluxes, mut speeds) = (faces.layout().zeros()?, faces.layout().zeros()?);
    let (mut q, mut t) = (mesh.cells().zeros::<State>()?, world.scalar(0.0));
    let height = if mesh.dims() == 3 { 0.5 } else { 0.0 };
    launch(Bubble, &mut q, (&mesh.centres()?, [0.4, 0.3, height]));

    let mass = |q: &Field<State>| sum(q.component(0) * &volumes).get();
    let start = mass(&q)?;
    for _ in 0..FRAMES {
        let state = (&mut q, &mut t, &mut fluxes, &mut speeds);
        world.replay(STEPS_A_FRAME, state, |(q, t, fluxes, speeds)| {
            let mut rate = world.scalar(0.0);
            launch(Flux, (&mut *fluxes, &mut *speeds), (between.of(q), &normals));
            launch(Rate, &mut rate, (around.of(speeds), &volumes));
            let dt = 0.9 / rate;
            launch(Advance, (), (q, around.of(fluxes), &volumes, &dt));
            *t += dt;
        })?;
        if let Some(series) = &mut series {
            series.add(t.get()?, mesh.snapshot().field("state", &q))?;
        }
    }
    let (drift, peak) = (mass(&q)? / start - 1.0, max(q.component(0)).get()?);
    let (t, digest) = (t.get()?, q.digest()?);
    if world.rank() == 0 {
        println!("time: {t:.6}\npeak: {peak:.6}\nmass drift: {drift:.3e}\ndigest: {digest}");
    }
    Ok(())
}
