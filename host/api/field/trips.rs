//! The loops that the host is in, and what their stops have done to the current trips.

use std::cell::RefCell;
use std::rc::Rc;

use kernweave_device::abi::Role;

use super::queue::Pending;
use super::skipped::{Made, Skipped};
use crate::engine::exec::End;
use crate::engine::plan::{Apply, Operand, Statement, writes};
use crate::engine::store::fresh_id;
use crate::error::{Error, Result, Site};

/// What has cut a trip short. Its remaining statements are skipped.
enum Cut {
    Stopped {
        code: u32,
        born: u64,
        site: Site,
    },
    /// With an id from that moment.
    Failed(Error, u64),
}

struct Trip {
    site: Site,
    /// From 1.
    number: u64,
    /// Everything with a smaller id comes from outside the trip.
    start: u64,
    /// Whether the host has passed a stop without knowing that it did not fire.
    is_past_a_stop: bool,
    /// An id from the last statement after a stop that is more than another stop's condition.
    last_work: u64,
    cut: Option<Cut>,
    /// The scalars and scratch fields that have been made past a stop.
    made: Vec<Made>,
}

/// Whether a statement does more than compute scalars that are younger than the id `start`.
pub(super) fn is_work(statement: &Statement, start: u64) -> bool {
    let is_private = |(operand, role): (&Operand, Role)| {
        !writes(role) || matches!(operand, Operand::Scalar(slot) if slot.cells.id > start)
    };
    match statement {
        // One rank may have a watch alone, and must count the same iterations as the others.
        Statement::Stop(_) | Statement::Watch(_) => false,
        Statement::Pass(pass) if pass.domain.is_none() => {
            !pass.calls.iter().flat_map(Apply::operands).all(is_private)
        }
        _ => true,
    }
}

/// Outermost first.
#[derive(Default)]
pub(super) struct Trips(RefCell<Vec<Trip>>);

impl Trips {
    pub fn is_inside(&self) -> bool {
        !self.0.borrow().is_empty()
    }

    fn innermost<R>(&self, look: impl FnOnce(&mut Trip) -> R) -> Option<R> {
        self.0.borrow_mut().last_mut().map(look)
    }

    /// Each loop's line and trip.
    pub fn places(&self) -> impl Iterator<Item = (Site, u64)> {
        (0..).map_while(|depth| self.0.borrow().get(depth).map(|trip| (trip.site, trip.number)))
    }

    pub fn begin(&self, site: Site, number: u64) {
        let start = fresh_id();
        let trip = Trip {
            site,
            number,
            start,
            is_past_a_stop: false,
            last_work: 0,
            cut: None,
            made: Vec::new(),
        };
        self.0.borrow_mut().push(trip);
    }

    /// Leaves a trip whose stops have all been decided, and returns the loop's end if it has come.
    pub fn end(&self, skipped: &Skipped) -> Result<Option<End>> {
        let trip = self.0.borrow_mut().pop().expect("a trip has begun");
        let skip =
            |since, site| skipped.add(trip.made.into_iter().filter(|made| made.0 > since), site);
        match trip.cut {
            None => Ok(None),
            Some(Cut::Failed(error, since)) => {
                skip(since, trip.site);
                Err(error)
            }
            Some(Cut::Stopped { code, born, site }) => {
                skip(born, site);
                Ok(Some(End { done: trip.number - u64::from(trip.last_work > born), code }))
            }
        }
    }

    pub fn note_made<T: 'static>(&self, id: u64, object: &Rc<T>) {
        self.innermost(|trip| {
            if trip.is_past_a_stop || trip.cut.is_some() {
                trip.made.push((id, Rc::downgrade(object) as _));
            }
        });
    }

    /// Whether a statement is to run, as far as the host knows.
    pub fn admit(&self, statement: &Statement) -> bool {
        let admit = |trip: &mut Trip| {
            if trip.is_past_a_stop && is_work(statement, trip.start) {
                trip.last_work = fresh_id();
            }
            trip.cut.is_none()
        };
        self.innermost(admit).unwrap_or(true)
    }

    /// Notes work that is no statement, such as a branch.
    pub fn note_work(&self) {
        self.innermost(|trip| trip.last_work = fresh_id());
    }

    pub fn is_cut(&self) -> bool {
        self.innermost(|trip| trip.cut.is_some()).unwrap_or(false)
    }

    pub fn has_stopped_or_may(&self) -> bool {
        self.innermost(|trip| trip.is_past_a_stop || trip.cut.is_some()).unwrap_or(false)
    }

    /// Returns the state before.
    pub fn set_past_a_stop(&self, is_past: bool) -> bool {
        self.innermost(|trip| std::mem::replace(&mut trip.is_past_a_stop, is_past)).unwrap_or(false)
    }

    pub fn note_fired(&self, Pending { code, born, site }: Pending) {
        if let Some(code) = code {
            self.innermost(|trip| trip.cut = Some(Cut::Stopped { code, born, site }));
        }
    }

    /// Ends the innermost loop with an error, or returns that if there is no loop.
    pub fn fail(&self, error: Error) -> Result<()> {
        match self.0.borrow_mut().last_mut() {
            Some(trip) => {
                trip.cut.get_or_insert(Cut::Failed(error, fresh_id()));
                Ok(())
            }
            None => Err(error),
        }
    }

    /// The error that has cut the innermost trip short.
    pub fn failure(&self) -> Option<Error> {
        self.innermost(|trip| match &trip.cut {
            Some(Cut::Failed(error, _)) => Some(error.clone()),
            _ => None,
        })?
    }
}
