//! Joins the other ranks, under the deadline from the first call on.

use std::cell::{Cell, OnceCell, RefCell};
use std::hash::{BuildHasher, RandomState};
use std::rc::Rc;
use std::time::{Duration, Instant};

use super::call::mix_text;
use super::collective::{Kind, portable};
use super::launcher::{self, Launch};
use super::state::Place;
use super::watch::{Region, Watch, Watchdog};
use super::{Call, Comm, Group, Host, Job, Options, leave, wire};
use crate::error::{Error, Result, Site};

impl Comm {
    /// Joins the ranks of the launcher or of the application. Without either there is one rank.
    pub fn start(options: Options, site: Site) -> Result<Comm> {
        let call = Call::new("start-up", site);
        let launch = Launch::detect().filter(|_| options.host == Host::Launcher);
        let here = Place::here();
        let watch = Watch::new(options.deadline, options.take_over);
        let (rank, size) = launch.map_or((0, 1), |launch| (launch.rank, launch.least_size()));
        watch.seat(rank, size, &here);
        if size > 1 {
            watch.board().move_to(&launcher::job_name(), false);
        }
        let watchdog = Watchdog::start(&watch)?;

        let begun = Instant::now();
        let mut pause = || {
            std::thread::sleep(Duration::from_micros(100));
            // Otherwise the watchdog ends the job, and can say more about it.
            match options.deadline.filter(|_| !options.take_over) {
                Some(deadline) if begun.elapsed() > deadline => Err(Error::Deadline(format!(
                    "{call}: not all ranks arrived within {} s; each must start the library",
                    deadline.as_secs_f64()
                ))),
                _ => watch.check(),
            }
        };
        let region = Region::enter(&watch, call, None);
        if launch.is_some() || options.host != Host::Launcher {
            leave::check_thread()?;
        }
        let link = wire::open(options.host, launch, &mut pause)?;
        drop(region);
        if link.must_finalize {
            leave::finalize_at_exit(&options, site, link.rank, link.size);
        }

        let (rank, size) = (link.rank, link.size);
        watch.seat(rank, size, &here);
        let job = Job {
            rank,
            size,
            control: link.control,
            watch: watch.clone(),
            _watchdog: watchdog,
            entered: RefCell::new(vec![(0, 0)]),
            ledger: RefCell::default(),
            observer: OnceCell::new(),
            crowded: Cell::new(false),
            neighbours: RefCell::default(),
            is_watched: Cell::new(true),
            closed: Cell::new(false),
        };
        let group = Group {
            id: 0,
            wire: link.wire,
            rank,
            members: (0..size).collect(),
            places: Vec::new(),
            layout: Cell::new(0),
            spare: Cell::new(None),
        };
        let mut comm = Comm { job: Rc::new(job), group: Rc::new(group), started_at: Some(site) };

        let head = format!(
            "rank {rank} of {size} on {}, process {}; kernweave {}; {}",
            here.host,
            std::process::id(),
            env!("CARGO_PKG_VERSION"),
            link.version
        );
        let opened = options.log.map_or(Ok(()), |folder| {
            let _watched = comm.enter_file(call, "writing to", &folder);
            watch.open_log(&folder, link.world_rank, &head)
        });
        let random = RandomState::new().hash_one(std::process::id());
        let all = comm.gather(call, Kind::Start, &(here, random, opened.err().map(portable)))?;
        if size > 1 {
            watch.board().move_to(&format!("{:016x}", all[0].1), true);
        }
        let places: Vec<Place> = all.iter().map(|(place, ..)| place.clone()).collect();
        watch.roster().places.clone_from(&places);
        Rc::get_mut(&mut comm.group).expect("nothing shares the group yet").places = places;
        comm.job.crowded.set(comm.node_size() > cores());
        if size > 1 {
            leave::register(&comm, site);
        }
        all.into_iter().find_map(|(.., error)| error).map_or(Ok(comm), Err)
    }
}

impl Place {
    pub(super) fn here() -> Self {
        let host = gethostname::gethostname().to_string_lossy().into_owned();
        // Containers on different machines often have the same host name.
        let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        Self { node: mix_text(mix_text(0, &host), &boot), host, devices: String::new() }
    }
}

/// The cores of the node, and not only those that the launcher has bound this rank to.
fn cores() -> usize {
    // SAFETY: `sysconf` only reads a setting.
    usize::try_from(unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) }).unwrap_or(1)
}
