//! Tests of whole jobs, each of which runs in processes of its own.

mod alone;
#[cfg(feature = "mpi")]
mod faults;
#[cfg(feature = "mpi")]
mod guest;
#[cfg(feature = "mpi")]
mod healthy;
#[cfg_attr(not(feature = "mpi"), expect(dead_code, reason = "parts serve only several ranks"))]
mod job;
#[cfg(feature = "mpi")]
mod signals;

use std::panic::Location;
use std::time::Duration;

use bytemuck::{Pod, Zeroable};

use super::{Call, Comm, Merge};
use crate::error::Result;

#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(transparent)]
struct Total(u64);

impl Merge for Total {
    fn merge(&mut self, other: &Self) {
        self.0 = self.0.wrapping_add(other.0);
    }
}

#[track_caller]
fn call(name: &'static str) -> Call {
    Call::new(name, Location::caller())
}

#[track_caller]
#[cfg(feature = "mpi")]
fn sum(comm: &Comm, value: u64) -> Result<u64> {
    let mut total = [Total(value)];
    comm.all_reduce(call("sum"), &mut total)?;
    Ok(total[0].0)
}

fn sleep(seconds: f64) {
    std::thread::sleep(Duration::from_secs_f64(seconds));
}

/// Checks every collective and message against what the ranks' numbers imply.
fn conform(comm: &Comm) -> Result<()> {
    let (rank, size) = (comm.rank(), comm.size());
    let (me, n) = (rank as u64, size as u64);
    for records in [0, 1, 32, 33, 495, 496, 497, 5000] {
        let mut values: Vec<Total> = (0..records).map(|i| Total(i << me)).collect();
        comm.all_reduce(call("sum"), &mut values)?;
        assert!(values.into_iter().eq((0..records).map(|i| Total(i * ((1 << n) - 1)))));
    }

    let mut bytes = [rank as u8; 300];
    comm.broadcast(call("broadcast"), size - 1, &mut bytes)?;
    assert_eq!(bytes, [size as u8 - 1; 300]);

    let all = comm.all_gather(call("gather"), &"x".repeat(rank))?;
    assert!(all.into_iter().eq((0..size).map(|rank| "x".repeat(rank))));

    let list = |from, to| vec![10 * from + to; ((from + 2 * to) % 3) as usize];
    let lists = comm.all_to_all(call("lists"), (0..n).map(|to| list(me, to)).collect())?;
    assert!(lists.into_iter().eq((0..n).map(|from| list(from, me))));
    let lone = |from, to| vec![7; usize::from((from, to) == (0, 1))];
    let lists = comm.all_to_all(call("one list"), (0..n).map(|to| lone(me, to)).collect())?;
    assert!(lists.into_iter().eq((0..n).map(|from| lone(from, me))));

    assert_eq!(comm.agree(call("open"), Ok(rank)), Ok(rank));
    let broken = |rank| crate::error::Error::Input(format!("rank {rank} has no file"));
    let mine = if rank >= size / 2 { Err(broken(rank)) } else { Ok(()) };
    assert_eq!(comm.agree(call("open"), mine), Err(broken(size / 2)));

    let (next, before) = ((rank + 1) % size, (rank + size - 1) % size);
    let mut got = vec![0; 70_000 * before];
    comm.send_receive(call("shift"), &vec![rank as u8; 70_000 * rank], next, &mut got, before)?;
    assert!(got.iter().all(|&byte| byte == before as u8));

    let (mine, mut got) = ([rank as u8, 100 + rank as u8], [0; 2]);
    comm.begin(call("halo"));
    // SAFETY: both arrays outlive the wait, and the process ends if that fails.
    let mut requests = unsafe {
        vec![
            comm.receive(before, 1, &raw mut got[1], 1),
            comm.receive(before, 0, &raw mut got[0], 1),
            comm.send(next, 0, &mine[0], 1),
            comm.send(next, 1, &mine[1], 1),
        ]
    };
    comm.wait(call("halo"), &mut requests)?;
    assert_eq!(got, [before as u8, 100 + before as u8]);
    Ok(())
}
