//! Jobs in which nothing is wrong, however much it may look so.

use std::panic::{AssertUnwindSafe, Location, catch_unwind};

use super::job::{self, LONG, SHORT, has_line, run};
use super::{call, conform, sleep, sum};
use crate::backend::comm::wire::PIECE;
use crate::backend::comm::{Comm, Host};
use crate::error::Error;

#[test]
fn collectives_are_right_on_one_to_seven_ranks() {
    let ended = run(7, LONG, |comm| {
        assert_eq!((comm.node_rank(), comm.node_size()), (comm.rank(), 7));
        conform(comm)?;
        for first in 1..=3 {
            let is_low = comm.rank() < first;
            let part = comm.split(call("split"), is_low.into(), 7 - comm.rank())?;
            let (size, last) = if is_low { (first, first - 1) } else { (7 - first, 6) };
            assert_eq!((part.size(), part.rank()), (size, last - comm.rank()));
            conform(&part)?;
        }
        Ok(())
    });
    ended.succeeded();
}

#[test]
fn data_longer_than_a_piece_arrives_whole() {
    let ended = run(2, LONG, |comm| {
        let bytes = |rank| (0..PIECE + 5).map(|i| (i % 251 + rank) as u8).collect::<Vec<_>>();
        let (mut mine, other) = (bytes(comm.rank()), 1 - comm.rank());
        let mut got = vec![0; mine.len()];
        comm.send_receive(call("swap"), &mine, other, &mut got, other)?;
        comm.broadcast(call("broadcast"), 1, &mut mine)?;
        assert!(got == bytes(other) && mine == bytes(1));
        Ok(())
    });
    ended.succeeded();
}

#[test]
fn a_slow_rank_causes_no_alarm_though_its_delays_add_up_to_more_than_the_deadline() {
    let ended = run(3, SHORT, |comm| {
        let rank = comm.rank();
        let dawdle = || sleep(if rank == 1 { 0.6 * SHORT } else { 0.0 });
        let (sender, waits) = std::sync::mpsc::channel();
        comm.after_waits(move |wait| _ = sender.send(wait.time.as_secs_f64()));
        dawdle();
        assert_eq!(sum(comm, 1)?, 3);
        dawdle();
        comm.send_receive(call("shift"), &[1], (rank + 1) % 3, &mut [0], (rank + 2) % 3)?;
        assert_eq!(waits.try_iter().sum::<f64>() > 0.9 * SHORT, rank != 1);
        Ok(())
    });
    ended.succeeded();
}

#[test]
fn a_panic_that_is_caught_does_not_end_the_job() {
    let ended = run(2, LONG, |comm| {
        let kernel = || assert!(comm.rank() == 0, "index out of bounds");
        let here = catch_unwind(AssertUnwindSafe(|| {
            let _region = comm.enter_call(call("kernel"));
            kernel();
        }));
        let on_a_worker = std::thread::spawn(|| panic!("index out of bounds")).join();
        assert!(on_a_worker.is_err());
        let fault = || Error::Device("a kernel panicked".into());
        assert_eq!(comm.agree(call("sync"), here.map_err(|_| fault())), Err(fault()));
        conform(comm)
    });
    ended.succeeded();
}

#[test]
fn jobs_follow_each_other_and_the_last_may_end_with_exit() {
    let ended = job::launch(2, || {
        let start = || Comm::start(job::options(Host::Launcher, LONG), Location::caller());
        assert_eq!(sum(&start()?, 1)?, 2);
        let comm = start()?;
        assert_eq!(sum(&comm, 2)?, 4);
        std::process::exit(0)
    });
    assert_eq!(ended.succeeded().log(1).matches("finished").count(), 2);
}

#[test]
fn a_log_starts_with_host_versions_and_devices() {
    let ended = run(2, LONG, |comm| {
        comm.log(&format!("hello from {}", comm.rank()));
        Ok(())
    });
    let log = ended.succeeded().log(1);
    let head =
        concat!("rank 1 of 2 on *, process *; kernweave ", env!("CARGO_PKG_VERSION"), "*MPI");
    let expected = [head, "devices cpu; transport none", "hello from 1", "finished"];
    assert_eq!(log.lines().count(), expected.len(), "{log}");
    assert!(log.lines().zip(expected).all(|(line, pattern)| has_line(line, pattern)), "{log}");
}
