//! A program's own messages, of host data and of rank-local fields.

use kernweave::{Reduction, Result, World, sum};

use crate::common::example;
use crate::job::program;
use crate::{assert_line, message};

fn talk() -> Result<()> {
    let world = World::from_env()?;
    let (ranks, local) = (world.all_ranks(), world.local());
    let (rank, size) = (ranks.rank(), ranks.size());
    let (next, before) = ((rank + 1) % size, (rank + size - 1) % size);

    // Each rank has a field of its own size, and does as many statements as its number says.
    let values = |rank: usize| (0..(2 + rank) * 5).map(move |i| (i + rank * rank) as f64);
    let mut mine = local.grid([2 + rank, 5])?.field(|[i, j]| (5 * i + j) as f64)?;
    (0..rank).for_each(|_| mine += rank as f64);
    let mut theirs = local.layout((2 + before) * 5)?.zeros()?;
    theirs.fill(-1.0);
    ranks.send_receive(&mine, next, &mut theirs, before)?;
    assert_eq!(sum(&theirs).get()?, values(before).sum::<f64>());
    let mut on_host = vec![0.0; (2 + rank) * 5];
    ranks.send_receive(&mine, rank, &mut on_host, rank)?;
    assert!(on_host.into_iter().eq(values(rank)));

    for by in [0, 1, -1, 5, isize::MIN] {
        let mut origin = usize::MAX;
        ranks.shift(&rank, &mut origin, by)?;
        assert_eq!(origin as i128, (rank as i128 - by as i128).rem_euclid(size as i128));
    }

    let mut shared = local.grid([3, 4])?.field(|[i, j]| (100 * rank + 4 * i + j) as f64)?;
    shared *= 2.0;
    ranks.broadcast(&mut shared, size - 1)?;
    shared += rank as f64;
    ranks.all_reduce(&mut shared, Reduction::Sum)?;
    let expected =
        (0..12).map(|i| (size * 2 * (100 * (size - 1) + i) + size * (size - 1) / 2) as f64);
    assert!(shared.to_vec()?.into_iter().eq(expected));

    // In any order of plain additions the 1 would be lost for some of the three.
    let mut sums = [0, 1, 2].map(|turn| [1e17, 1.0, -1e17][(rank + turn) % 3]);
    ranks.all_reduce(&mut sums, Reduction::Sum)?;
    assert!(size != 3 || sums == [1.0; 3], "{sums:?}");
    let (mut most, mut least) = (vec![rank as i32 - 7; 70_000], 3.5 - rank as f32);
    ranks.all_reduce(&mut most, Reduction::Max)?;
    ranks.all_reduce(&mut least, Reduction::Min)?;
    assert!(most == vec![size as i32 - 8; 70_000] && least == 4.5 - size as f32);

    assert_line(
        &message(ranks.send_receive(&1, size, &mut 0, 0)),
        "messages.rs:*but the last rank is",
    );
    assert_line(&message(ranks.broadcast(&mut 1, size)), "but the last rank is");
    let mut global = world.layout(9)?.field(|i| i as f64)?;
    if size > 1 {
        assert_line(&message(ranks.broadcast(&mut global, 0)), "a field of `world.local()`");
    }
    assert_eq!(sum(&global).get()?, 36.0);
    Ok(())
}

#[test]
fn messages_arrive_after_the_statements_that_make_them() {
    let run = program(talk);
    run().exits(0);
    if cfg!(feature = "mpi") {
        run().env("KERNWEAVE_DEVICES", "cpu,cpu").env("KERNWEAVE_CHECK", "cpu").ranks(3).exits(0);
    }
}

#[test]
#[cfg_attr(not(gpu), ignore = "needs a GPU")]
fn messages_arrive_after_the_kernels_that_make_them() {
    let ranks = if cfg!(feature = "mpi") { 3 } else { 1 };
    let (run, folder) = (program(talk), tempfile::tempdir().unwrap());
    for (devices, transport) in [("gpu0,cpu", "auto"), ("gpu0", "staging"), ("gpu0,gpu0", "auto")] {
        let run = run().env("KERNWEAVE_DEVICES", devices).env("KERNWEAVE_TRANSPORT", transport);
        run.env("KERNWEAVE_LOG", folder.path()).ranks(ranks).exits(0);
    }
    let log = std::fs::read_to_string(folder.path().join("rank-0.log")).unwrap();
    for call in ["send_receive", "broadcast"].into_iter().filter(|_| ranks > 1) {
        assert_line(&log, &format!("{call}*messages.rs:* travels by CUDA IPC"));
    }
    let ring = example("ring").env("KERNWEAVE_DEVICES", "gpu0").ranks(ranks).exits(0);
    assert_line(&ring.stdout, "arrays went round the ring and arrived intact");
}

#[test]
fn the_ring_example_verifies_its_arrays() {
    assert_eq!(
        example("ring").exits(0).stdout,
        "1 arrays went round the ring and arrived intact\n"
    );
    if cfg!(feature = "mpi") {
        assert_line(&example("ring").ranks(4).exits(0).stdout, "4 arrays went round");
    }
}

#[test]
#[cfg(feature = "mpi")]
fn a_statement_cannot_mix_a_local_field_with_a_global_one() {
    let run = program(|| {
        let world = World::from_env()?;
        let (mut global, local) =
            (world.layout(4)?.zeros::<f64>()?, world.local().layout(4)?.zeros()?);
        global += &local;
        world.sync()
    });
    run().ranks(2).exits(2).says("mixes values of different worlds");
}
