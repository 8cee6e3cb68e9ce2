//! The product of two sparse matrices, row by row.
//!
//! A team of a GPU's lanes takes each row, and on a CPU a team is one thread. It goes through the row's
//! entries in order, and shares out those of the other matrix's row. So each sum has a fixed order.

use kernweave_device::raw::{atomic, shared_array, warp};
use kernweave_device::{Float, Index, Pod, Sum, Zeroable, kernel};

use super::compressed::{before, span};

const ON_GPU: bool = cfg!(target_arch = "nvptx64");
const THREADS: usize = 256;
/// The columns, and the sums, that each lane of a GPU brings to its team's table.
const KEYS: usize = 32;
const SUMS: usize = 16;
/// The largest table on a CPU's stack.
const KEYS_ON_CPU: usize = 2048;
const EMPTY: u32 = u32::MAX;
/// Marks a start among the rows from other shards.
const FETCHED: u32 = 1 << 31;

/// What differs between the shards.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Share {
    /// The first point of the launch, which has one for each lane of each row's team.
    pub first_point: u64,
    /// A team has 2^n lanes.
    pub lane_bits: u32,
    /// The first of the shard's own rows of the second matrix.
    pub first_row: u32,
}

#[derive(Clone, Copy)]
struct Team {
    row: usize,
    lane: usize,
    lanes: usize,
    /// The number of its first lane in the warp, and of its first thread in the block.
    first_lane: u32,
    first_thread: usize,
    mask: u32,
}

impl Team {
    #[inline(always)]
    fn of(at: Index, share: Share) -> Self {
        let point = (at.get() as u64 - share.first_point) as usize;
        let lanes = if ON_GPU { 1 << share.lane_bits } else { 1 };
        let first_thread = (point % THREADS) & !(lanes - 1);
        let first_lane = first_thread as u32 % 32;
        let mask = u32::MAX >> (32 - lanes) << first_lane;
        Self {
            row: point >> share.lane_bits,
            lane: point & (lanes - 1),
            lanes,
            first_lane,
            first_thread,
            mask,
        }
    }

    #[inline(always)]
    fn meet(self) {
        if ON_GPU {
            // SAFETY: the lanes of a team take the same way.
            unsafe { warp::sync_warp(self.mask) }
        }
    }

    /// The `value` that one of its lanes has.
    #[inline(always)]
    fn ask(self, lane: usize, value: u32) -> u32 {
        if ON_GPU {
            // SAFETY: as for `meet`.
            unsafe { warp::warp_shuffle_idx(self.mask, value, self.first_lane + lane as u32) }
        } else {
            value
        }
    }

    #[inline(always)]
    fn total(self, mut value: u32) -> u32 {
        let mut step = 1;
        while step < self.lanes {
            value += self.ask(self.lane ^ step, value);
            step *= 2;
        }
        value
    }

    /// Calls `visit` for this lane's share of the numbers from `first` to `end`.
    #[inline(always)]
    fn share(self, first: usize, end: usize, mut visit: impl FnMut(usize)) {
        let mut number = first + self.lane;
        while number < end {
            visit(number);
            number += self.lanes;
        }
    }
}

/// The patterns of both matrices. The second has the shard's own rows, and those of its `ghosts`.
#[derive(Clone, Copy)]
struct Factors<'a> {
    starts: &'a [u32],
    columns: &'a [u32],
    ghosts: &'a [u32],
    /// The own rows and the fetched ones, each as starts and columns.
    own: [&'a [u32]; 2],
    fetched: [&'a [u32]; 2],
    first_row: u32,
}

impl Factors<'_> {
    /// Where the second matrix has the row for an entry of the first.
    #[inline(always)]
    fn row_for(&self, entry: usize) -> [u32; 2] {
        let (column, [own_starts, own], [starts, fetched]) =
            (self.columns[entry], self.own, self.fetched);
        let row = column.wrapping_sub(self.first_row) as usize;
        if row < own_starts.len() {
            return span(own_starts, own.len(), row).map(|place| place as u32);
        }
        let [first, end] = span(starts, fetched.len(), before(self.ghosts, column));
        [first as u32 | FETCHED, end as u32]
    }

    /// Shows `visit` each entry of the team's row with the second matrix's row for it: whether that
    /// was fetched, and where it starts and ends.
    #[inline(always)]
    fn for_each(&self, team: Team, mut visit: impl FnMut(usize, bool, usize, usize)) {
        let [mut entry, end] = span(self.starts, self.columns.len(), team.row);
        while entry < end {
            let [first, last] = self.row_for((entry + team.lane).min(end - 1));
            for lane in 0..team.lanes.min(end - entry) {
                let (first, last) = (team.ask(lane, first), team.ask(lane, last));
                visit(entry + lane, first >= FETCHED, (first & !FETCHED) as usize, last as usize);
            }
            entry += team.lanes;
        }
    }

    #[inline(always)]
    fn products(&self, row: usize) -> usize {
        let [first, end] = span(self.starts, self.columns.len(), row);
        (first..end).fold(0, |sum, entry| {
            let [first, last] = self.row_for(entry);
            sum + (last - (first & !FETCHED)) as usize
        })
    }

    /// Puts the row's columns into a table of `size`, a power of two, and returns how many there are.
    /// If they do not fit, that is more than half the size.
    #[inline(always)]
    unsafe fn hash(&self, team: Team, table: *mut u32, size: usize) -> u32 {
        // SAFETY: the caller gives the table.
        team.share(0, size, |slot| unsafe { table.add(slot).write(EMPTY) });
        team.meet();
        let (mut count, mut is_full) = (0, false);
        self.for_each(
            team,
            #[inline(always)]
            |_, is_fetched, first, end| {
                let columns = if is_fetched { self.fetched[1] } else { self.own[1] };
                team.share(first, end, |entry| {
                    let column = columns[entry];
                    let mut slot = ((u64::from(column.wrapping_mul(0x9e37_79b1)) * size as u64)
                        >> 32) as usize;
                    let mut tries = size;
                    while !is_full {
                        // SAFETY: the slot lies in the table.
                        match unsafe { claim(table.add(slot), column) } {
                            EMPTY => return count += 1,
                            found if found == column => return,
                            _ => {
                                (slot, tries, is_full) =
                                    ((slot + 1) & (size - 1), tries - 1, tries == 1)
                            }
                        }
                    }
                });
            },
        );
        team.meet();
        team.total(count)
    }
}

/// Writes the column into the slot if that is empty, and returns what was there.
#[inline(always)]
unsafe fn claim(slot: *mut u32, column: u32) -> u32 {
    // SAFETY: the caller gives a slot that only its team writes.
    unsafe {
        let found = slot.read_volatile();
        if found == EMPTY && ON_GPU {
            return atomic::atomic_cas_u32(slot, EMPTY, column);
        } else if found == EMPTY {
            slot.write(column);
        }
        found
    }
}

/// Calls `work` with the team's table and its size: the row's part of `room` if it has one, and else
/// memory on the chip.
#[inline(always)]
fn with_table<R>(
    team: Team,
    rooms: &[u32],
    room: &mut [u32],
    work: impl FnOnce(*mut u32, usize) -> R,
) -> R {
    let mut on_cpu =
        core::mem::MaybeUninit::<[u32; if ON_GPU { 1 } else { KEYS_ON_CPU }]>::uninit();
    let [first, end] = if rooms.is_empty() { [0; 2] } else { span(rooms, room.len(), team.row) };
    let (table, size) = if first < end {
        (room[first..end].as_mut_ptr(), end - first)
    } else if ON_GPU {
        (
            shared_array::<u32, { KEYS * THREADS }>().wrapping_add(KEYS * team.first_thread),
            KEYS * team.lanes,
        )
    } else {
        (on_cpu.as_mut_ptr().cast(), KEYS_ON_CPU)
    };
    work(table, size)
}

/// The multiplications of the whole product.
#[kernel]
pub fn count_products(
    column: &u32,
    first_row: u32,
    ghosts: &[u32],
    own_starts: &[u32],
    own_columns: &[u32],
    fetched_starts: &[u32],
    fetched_columns: &[u32],
) -> Sum<u64> {
    let (own, fetched) = ([own_starts, own_columns], [fetched_starts, fetched_columns]);
    let [first, end] =
        Factors { starts: &[], columns: &[*column], ghosts, own, fetched, first_row }.row_for(0);
    Sum((end - (first & !FETCHED)).into())
}

/// Counts the columns of each row. A row that overfills its table gets a larger size in `needs`, and is
/// counted in the result. Once there are `rooms`, only the rows that have one are counted again.
#[kernel]
pub fn count_columns(
    at: Index,
    share: Share,
    starts: &[u32],
    columns: &[u32],
    ghosts: &[u32],
    own_starts: &[u32],
    own_columns: &[u32],
    fetched_starts: &[u32],
    fetched_columns: &[u32],
    rooms: &[u32],
    room: &mut [u32],
    counts: &mut [u32],
    needs: &mut [u32],
) -> Sum<u64> {
    let (team, own, fetched) =
        (Team::of(at, share), [own_starts, own_columns], [fetched_starts, fetched_columns]);
    let factors = Factors { starts, columns, ghosts, own, fetched, first_row: share.first_row };
    if !rooms.is_empty()
        && span(rooms, room.len(), team.row)[0] == span(rooms, room.len(), team.row)[1]
    {
        return Sum(0);
    }
    let (count, size) = with_table(team, rooms, room, |table, most| {
        let size = if ON_GPU {
            most
        } else {
            (2 * factors.products(team.row)).next_power_of_two().min(most)
        };
        // SAFETY: the table has at least this size.
        (unsafe { factors.hash(team, table, size) }, size as u32)
    });
    let overflows = team.lane == 0 && count > size / 2;
    if team.lane == 0 {
        counts[team.row] = count;
    }
    if overflows {
        needs[team.row] = 4 * size;
    }
    Sum(overflows.into())
}

/// Writes the columns of each row in ascending order, with the tables that have counted them.
#[kernel]
pub fn list_columns(
    at: Index,
    share: Share,
    starts: &[u32],
    columns: &[u32],
    ghosts: &[u32],
    own_starts: &[u32],
    own_columns: &[u32],
    fetched_starts: &[u32],
    fetched_columns: &[u32],
    rooms: &[u32],
    room: &mut [u32],
    new_starts: &[u32],
    new_columns: &mut [u32],
) {
    let (team, own, fetched) =
        (Team::of(at, share), [own_starts, own_columns], [fetched_starts, fetched_columns]);
    let factors = Factors { starts, columns, ghosts, own, fetched, first_row: share.first_row };
    let [first, end] = span(new_starts, new_columns.len(), team.row);
    let new = &mut new_columns[first..end];
    with_table(team, rooms, room, |table, most| {
        let size = (new.len() + new.len() / 2 + 1).next_power_of_two().min(most);
        // SAFETY: the table has at least this size, and holds the row's columns in the end.
        unsafe {
            factors.hash(team, table, size);
            take_sorted(team, table, size, new);
        }
    });
}

#[cfg(not(target_arch = "nvptx64"))]
#[inline(always)]
unsafe fn take_sorted(_: Team, table: *mut u32, size: usize, into: &mut [u32]) {
    // SAFETY: the caller gives a table that has been filled.
    let table = unsafe { core::slice::from_raw_parts_mut(table, size) };
    let mut kept = 0;
    for slot in 0..size {
        table[kept] = table[slot];
        kept += usize::from(table[slot] != EMPTY);
    }
    into.copy_from_slice(&table[..kept]);
    into.sort_unstable();
}

/// Batcher's bitonic network, which leaves the empty slots last.
#[cfg(target_arch = "nvptx64")]
#[inline(always)]
unsafe fn take_sorted(team: Team, table: *mut u32, size: usize, into: &mut [u32]) {
    let mut run = 2;
    while run <= size {
        let mut distance = run / 2;
        while distance > 0 {
            team.share(0, size / 2, |pair| {
                let low = 2 * pair - (pair & (distance - 1));
                // SAFETY: both slots lie in the table, and no other pair has them.
                unsafe {
                    let (a, b) = (table.add(low), table.add(low + distance));
                    let (x, y) = (a.read_volatile(), b.read_volatile());
                    if (x > y) == (low & run == 0) {
                        a.write_volatile(y);
                        b.write_volatile(x);
                    }
                }
            });
            team.meet();
            distance /= 2;
        }
        run *= 2;
    }
    // SAFETY: the table holds that many columns.
    team.share(0, into.len(), |slot| into[slot] = unsafe { table.add(slot).read_volatile() });
    team.meet();
}

#[kernel]
pub fn multiply_rows<T: Float>(
    at: Index,
    share: Share,
    starts: &[u32],
    columns: &[u32],
    ghosts: &[u32],
    own_starts: &[u32],
    own_columns: &[u32],
    fetched_starts: &[u32],
    fetched_columns: &[u32],
    values: &[T],
    own_values: &[T],
    fetched_values: &[T],
    new_starts: &[u32],
    new_columns: &[u32],
    new_values: &mut [T],
) {
    let (team, own, fetched) =
        (Team::of(at, share), [own_starts, own_columns], [fetched_starts, fetched_columns]);
    let factors = Factors { starts, columns, ghosts, own, fetched, first_row: share.first_row };
    let [first, end] = span(new_starts, new_columns.len(), team.row);
    let (new_columns, results) = (&new_columns[first..end], new_values[first..end].as_mut_ptr());
    let is_on_chip = ON_GPU && new_columns.len() <= SUMS * team.lanes;
    let sums = match is_on_chip {
        true => shared_array::<T, { SUMS * THREADS }>().wrapping_add(SUMS * team.first_thread),
        false => results,
    };
    // SAFETY: there is a sum for each column of the row. Between two meetings no two lanes have the
    // same column.
    unsafe {
        team.share(0, new_columns.len(), |place| sums.add(place).write(T::ZERO));
        team.meet();
        factors.for_each(
            team,
            #[inline(always)]
            |entry, is_fetched, first, end| {
                let (columns, others) = if is_fetched {
                    (fetched_columns, fetched_values)
                } else {
                    (own_columns, own_values)
                };
                let value = values[entry];
                team.share(first, end, |other| {
                    let sum =
                        sums.add(before(new_columns, columns[other]).min(new_columns.len() - 1));
                    sum.write(sum.read() + value * others[other]);
                });
                team.meet();
            },
        );
        if is_on_chip {
            team.share(0, new_columns.len(), |place| {
                results.add(place).write(sums.add(place).read())
            });
            team.meet();
        }
    }
}
