//! New values for a matrix, from the devices.

use std::panic::Location;
use std::rc::Rc;

use kernweave_device::Float;

use super::assemble::{Structure, new_values};
use super::matrix::begin;
use super::source::Zeros;
use super::supply::{Origin, Supply};
use super::{Format, Matrix};
use crate::api::field::{Bound, Field, Layout, launch};
use crate::api::maps::{Map, link};
use crate::backend::device::Code;
use crate::engine::plan::{Apply, Operand};
use crate::error::{Error, Result};
use crate::gpu_kernels::sparse::{ClearSlot, Impose};

impl<T: Float> Matrix<T> {
    /// A matrix of zeros that shares this one's pattern, and so takes memory for its values alone.
    #[track_caller]
    pub fn zeros_like(&self) -> Result<Self> {
        self.require_few_slots()?;
        let values =
            new_values(&self.structure.slots, self.call("a new matrix", Location::caller()))?;
        self.structure.is_shared.set(true);
        self.structure.silence_echoes();
        let [from, to] = [&*self.values, &values].map(|of| [Operand::Field(of.cell().clone())]);
        let clear = Apply::new(Code::of::<_, T>(ClearSlot), from, to);
        Bound::in_world(values.runtime()).record(vec![clear], None, Location::caller());
        let supplies = self.supplies.clone();
        Ok(Self { supplies, ..Self::holding((self.structure.clone(), values)) })
    }

    /// A layout with a point for each entry, in the order of [`to_csr`](Self::to_csr), for the field
    /// that [`set_values`](Self::set_values) takes. All ranks call it together.
    #[track_caller]
    pub fn entry_layout(&self) -> Result<Layout> {
        self.supply_of_entries().map(|supply| supply.sources().clone())
    }

    /// Records that the entries take the values of a field on the [`entry_layout`](Self::entry_layout).
    #[track_caller]
    pub fn set_values(&mut self, values: &Field<T>) {
        self.take(self.supply_of_entries(), values, false);
    }

    #[track_caller]
    fn supply_of_entries(&self) -> Result<Rc<Supply>> {
        let call = self.call("preparing new values for a matrix", Location::caller());
        self.supply(Origin::Entries, || {
            let sources = Layout::new(&self.layout().runtime, self.structure.entries.clone());
            self.supply_by_rows(call, (&sources, 0), |row, terms| {
                let numbered = row.entries.iter().zip(row.first..);
                terms.extend(numbered.map(|(entry, number)| [entry.column, link(number, 0)]));
            })
        })
    }

    /// A matrix of zeros with an entry for each link of a map, from its row to its column. All ranks
    /// call it together.
    #[track_caller]
    pub fn of_links(map: &Map) -> Result<Self> {
        let (shape, call) = begin::<T>([map.points(), map.targets()], Location::caller())?;
        let (shards, machine) = (map.lists(call)?, map.points().runtime.machine());
        let zeros = Zeros::new(machine, shape.rows.own_rows(), |row, columns| {
            columns.extend(shards[shards.partition_point(|of| of.points.end <= row)].targets(row));
        });
        let a = Self::holding(Structure::new(shape, call, (&zeros, 0), Format::Auto, &[])?);
        drop((zeros, shards));
        a.supply_of_links(map).map(|_| a)
    }

    /// Records that each entry takes the sum of the `values` on the links that lead from its row to
    /// its column, or 0 if there is none.
    #[track_caller]
    pub fn set_links(&mut self, values: &Field<T>, map: &Map) {
        self.take(self.supply_of_links(map), values, false);
    }

    #[track_caller]
    fn supply_of_links(&self, map: &Map) -> Result<Rc<Supply>> {
        let call = self.call("the first values through a map", Location::caller());
        self.supply(Origin::Links(Rc::downgrade(&map.store)), || {
            if [map.points(), map.targets()] != [self.layout(), self.column_layout()] {
                let cause = "the map does not lead from the matrix's rows to its columns";
                return Err(Error::statement(call.site, cause));
            }
            let shards = map.lists(call)?;
            self.supply_by_rows(call, (map.links(), 0), |wanted, terms| {
                let lists = &shards[shards.partition_point(|of| of.points.end <= wanted.row)];
                let term = |k: usize| [lists.target(k), link(lists.first_link + k as u64, 0)];
                terms.extend(lists.span(wanted.row).map(term));
            })
        })
    }

    /// Records the Dirichlet conditions x = `values` wherever `fixed` is not 0, in A x = b.
    ///
    /// The columns of those points move to b, so a symmetric matrix stays symmetric. Their rows keep
    /// the entry on the diagonal alone, which they must have, and which becomes 1 if it is 0.
    #[track_caller]
    pub fn impose(&mut self, b: &mut Field<T>, fixed: &Field<u8>, values: &Field<T>) {
        match self.require_square("a Dirichlet condition") {
            Ok(()) => launch::<_, T>(Impose, (), (self, b, fixed, values)),
            Err(error) => b.runtime().fail(Error::statement(Location::caller(), error)),
        }
    }
}
