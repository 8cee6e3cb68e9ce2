//! What ranks say when they are sent a signal.

use std::fs::read_to_string;
use std::panic::Location;

use super::job::{self, LONG, eventually, has_line, run, signal};
use super::{call, sleep, sum};
use crate::backend::comm::Comm;
use crate::error::Result;

/// Rank 1 signals both ranks from a region, while rank 0 waits for it.
fn interrupt(comm: &Comm, number: i32) -> Result<()> {
    let processes = comm.all_gather(call("gather"), &(std::process::id() as i32))?;
    if comm.rank() == 1 {
        let _region = comm.enter("mesh", Location::caller());
        sleep(0.5);
        processes.into_iter().for_each(|process| signal(process, number));
        let log = |rank| read_to_string(job::folder().join(format!("rank-{rank}.log"))).unwrap();
        assert!(eventually(5.0, || (0..2).all(|rank| log(rank).contains("at SIG"))));
        sleep(if number == libc::SIGTERM { LONG } else { 0.0 });
    }
    sum(comm, 1).map(drop)
}

#[test]
fn at_sigusr1_each_rank_says_where_it_is_and_goes_on() {
    let ended = run(2, LONG, |comm| interrupt(comm, libc::SIGUSR1));
    assert!(ended.status.success());
    ended.says("at SIGUSR1, rank 0 (*, cpu) is in sum at*after gather");
    ended.says("at SIGUSR1, rank 1 (*, cpu) is in region \"mesh\"");
}

#[test]
fn at_sigterm_each_rank_says_where_it_is_and_ends() {
    let ended = run(2, LONG, |comm| interrupt(comm, libc::SIGTERM));
    assert!(!ended.status.success() && ended.seconds < 5.0);
    ended.says("at SIGTERM, rank 0*is in sum").says("at SIGTERM, rank 1*is in region \"mesh\"");
    assert!(has_line(&ended.log(0), "after start-up"));
}
