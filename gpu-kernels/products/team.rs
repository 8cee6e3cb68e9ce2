//! The lanes of a GPU that work on one row of a product. They share out each row of the second matrix.

use core::cell::Cell;

use kernweave_device::raw::{atomic, shared_array, warp};
use kernweave_device::{Float, Index};

use super::{Factors, SUMS, Stretch, WIDE_RUN, before};

const THREADS: usize = 256;
/// The columns that each lane brings to its team's table.
const KEYS: usize = 32;
const EMPTY: u32 = u32::MAX;
/// Marks a start among the rows from other shards.
const FETCHED: u32 = 1 << 31;

#[derive(Clone, Copy)]
pub struct Team<'a> {
    pub row: usize,
    factors: Factors<'a>,
    lane: usize,
    lanes: usize,
    /// The number of its first lane in the warp, and of its first thread in the block.
    first_lane: u32,
    first_thread: usize,
    mask: u32,
}

impl<'a> Team<'a> {
    #[inline(always)]
    pub(super) fn of(at: Index, factors: Factors<'a>) -> Self {
        let (point, lane_bits) = (factors.share.point(at), factors.share.lane_bits);
        let lanes = 1 << lane_bits;
        let first_thread = (point % THREADS) & !(lanes - 1);
        let first_lane = first_thread as u32 % 32;
        let mask = u32::MAX >> (32 - lanes) << first_lane;
        let (row, lane) = (point >> lane_bits, point & (lanes - 1));
        Self { row, factors, lane, lanes, first_lane, first_thread, mask }
    }

    #[inline(always)]
    pub fn leads(&self) -> bool {
        self.lane == 0
    }

    #[inline(always)]
    fn meet(&self) {
        // SAFETY: the lanes of a team take the same way.
        unsafe { warp::sync_warp(self.mask) }
    }

    /// The `value` that one of its lanes has.
    #[inline(always)]
    fn ask(&self, lane: usize, value: u32) -> u32 {
        // SAFETY: as for `meet`.
        unsafe { warp::warp_shuffle_idx(self.mask, value, self.first_lane + lane as u32) }
    }

    #[inline(always)]
    fn total(&self, mut value: u32) -> u32 {
        let mut step = 1;
        while step < self.lanes {
            value += self.ask(self.lane ^ step, value);
            step *= 2;
        }
        value
    }

    /// Calls `visit` for this lane's share of the numbers from `first` to `end` that lie `step` apart.
    #[inline(always)]
    fn share(&self, [first, end]: [usize; 2], step: usize, mut visit: impl FnMut(usize)) {
        let mut number = first + step * self.lane;
        while number < end {
            visit(number);
            number += step * self.lanes;
        }
    }

    /// Shows `visit` each entry of its row, with the second matrix's row for it. Now and then all lanes
    /// ask whether that is `enough`, and must agree.
    #[inline(always)]
    fn for_each(&self, enough: impl Fn() -> bool, mut visit: impl FnMut(usize, Stretch)) {
        let [mut entry, end] = self.factors.entries(self.row);
        while entry < end {
            let own = self.factors.row_for(self.factors.columns[(entry + self.lane).min(end - 1)]);
            let marked = own.first as u32 | if own.is_fetched { FETCHED } else { 0 };
            for lane in 0..self.lanes.min(end - entry) {
                let (marked, end) =
                    (self.ask(lane, marked), self.ask(lane, own.end as u32) as usize);
                let first = (marked & !FETCHED) as usize;
                visit(entry + lane, Stretch { is_fetched: marked >= FETCHED, first, end });
            }
            entry += self.lanes;
            if entry < end && enough() {
                break;
            }
        }
    }

    /// Its table and the size of that, a power of two: the row's `room`, or else memory on the chip.
    #[inline(always)]
    fn table(&self, room: &mut [u32]) -> (*mut u32, usize) {
        if !room.is_empty() {
            return (room.as_mut_ptr(), room.len());
        }
        let all = shared_array::<u32, { KEYS * THREADS }>();
        (all.wrapping_add(KEYS * self.first_thread), KEYS * self.lanes)
    }

    /// Puts the first column of each run into a table, and returns how many there are. It may stop
    /// once they are more than `most`, which is less than the size.
    #[inline(always)]
    unsafe fn hash(&self, table: *mut u32, size: usize, most: usize) -> u32 {
        // SAFETY: the caller gives the table.
        self.share([0, size], 1, |slot| unsafe { table.add(slot).write(EMPTY) });
        self.meet();
        let (count, mut is_full) = (Cell::new(0), false);
        self.for_each(
            #[inline(always)]
            || self.total(count.get()) as usize > most,
            #[inline(always)]
            |_, row| {
                let columns = self.factors.columns_of(row);
                self.share([row.first, row.end], self.factors.share.run as usize, |entry| {
                    let column = columns[entry];
                    let hash = u64::from(column.wrapping_mul(0x9e37_79b1));
                    let (mut slot, mut tries) = (((hash * size as u64) >> 32) as usize, size);
                    while !is_full {
                        // SAFETY: the slot lies in the table.
                        match unsafe { claim(table.add(slot), column) } {
                            EMPTY => return count.set(count.get() + 1),
                            found if found == column => return,
                            _ => is_full = tries == 1,
                        }
                        slot = (slot + 1) & (size - 1);
                        tries -= 1;
                    }
                });
            },
        );
        self.meet();
        self.total(count.get())
    }

    /// The runs of columns in its row, or the size of the table if that is too small for them.
    #[inline(always)]
    pub fn count_runs(&self, room: &mut [u32]) -> Result<u32, u32> {
        let (table, size) = self.table(room);
        // SAFETY: the table has this size.
        let count = unsafe { self.hash(table, size, size / 2) };
        if count as usize > size / 2 { Err(size as u32) } else { Ok(count) }
    }

    #[inline(always)]
    pub fn list(&self, room: &mut [u32], columns: &mut [u32]) {
        let ((table, most), run) = (self.table(room), self.factors.share.run);
        let runs = (columns.len() as u32 / run) as usize;
        let size = (runs + runs / 2 + 1).next_power_of_two().min(most);
        // SAFETY: the table has at least this size, and holds the row's runs in the end.
        unsafe {
            self.hash(table, size, runs);
            self.sort(table, size);
            self.share([0, columns.len()], 1, |place| {
                let slot = place as u32 / run;
                columns[place] =
                    table.add(slot as usize).read_volatile() + (place as u32 - slot * run);
            });
        }
        self.meet();
    }

    /// Batcher's bitonic network, which leaves the empty slots last.
    #[inline(always)]
    unsafe fn sort(&self, table: *mut u32, size: usize) {
        let mut sorted = 2;
        while sorted <= size {
            let mut distance = sorted / 2;
            while distance > 0 {
                self.share([0, size / 2], 1, |pair| {
                    let low = 2 * pair - (pair & (distance - 1));
                    // SAFETY: both slots lie in the table, and no other pair has them.
                    unsafe {
                        let (a, b) = (table.add(low), table.add(low + distance));
                        let (x, y) = (a.read_volatile(), b.read_volatile());
                        if (x > y) == (low & sorted == 0) {
                            a.write_volatile(y);
                            b.write_volatile(x);
                        }
                    }
                });
                self.meet();
                distance /= 2;
            }
            sorted *= 2;
        }
    }

    /// Gives the row, which has these `columns`, its `results`.
    #[inline(always)]
    pub fn multiply<T: Float>(&self, values: [&[T]; 3], columns: &[u32], results: &mut [T]) {
        let (all, results) = ([0, columns.len()], results.as_mut_ptr());
        let is_on_chip = columns.len() <= SUMS * self.lanes;
        let sums = match is_on_chip {
            true => shared_array::<T, { SUMS * THREADS }>().wrapping_add(SUMS * self.first_thread),
            false => results,
        };
        // SAFETY: there is a sum for each column of the row.
        unsafe {
            self.share(all, 1, |place| sums.add(place).write(T::ZERO));
            self.meet();
            match self.factors.share.run as usize {
                WIDE_RUN => self.add_products::<T, WIDE_RUN>(values, columns, sums),
                _ => self.add_products::<T, 1>(values, columns, sums),
            }
            if is_on_chip {
                self.share(all, 1, |place| results.add(place).write(sums.add(place).read()));
                self.meet();
            }
        }
    }

    /// A lane takes `RUN` adjacent columns at a time. There must be a sum for each of the `columns`.
    #[inline(always)]
    unsafe fn add_products<T: Float, const RUN: usize>(
        &self,
        [left, own, fetched]: [&[T]; 3],
        columns: &[u32],
        sums: *mut T,
    ) {
        self.for_each(
            || false,
            #[inline(always)]
            |entry, row| {
                let (value, places) = (left[entry], self.factors.columns_of(row));
                self.share(
                    [row.first, row.end],
                    RUN,
                    #[inline(always)]
                    |first| {
                        // All loads come before the first store, so that they overlap.
                        let mut totals = [T::ZERO; RUN];
                        let others = &row.among(own, fetched)[first..][..RUN];
                        let place = before(columns, places[first]).min(columns.len() - RUN);
                        // SAFETY: between two meetings no two lanes have the same column.
                        unsafe {
                            for k in 0..RUN {
                                totals[k] = sums.add(place + k).read() + value * others[k];
                            }
                            sums.add(place).cast::<[T; RUN]>().write(totals);
                        }
                    },
                );
                self.meet();
            },
        );
    }
}

/// Writes the column into the slot if that is empty, and returns what was there.
#[inline(always)]
unsafe fn claim(slot: *mut u32, column: u32) -> u32 {
    // SAFETY: the caller gives a slot that only its team writes.
    unsafe {
        match slot.read_volatile() {
            EMPTY => atomic::atomic_cas_u32(slot, EMPTY, column),
            found => found,
        }
    }
}
