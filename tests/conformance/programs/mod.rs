//! Random programs, in the library's loops and in plain ones, against the same in plain Rust.

mod oracle;
mod plain;
mod recorded;

use kernweave::{Result, World};
use proptest::bool::weighted;
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::select;

use crate::kernels::MODULUS;
use crate::random::{for_all, has_gpu};
use recorded::Loops;

everywhere!(random_programs_match_plain_rust);

const POINTS: usize = 29;
const FIELDS: usize = 4;
const SCALARS: usize = 3;
/// The most iterations of a loop at each depth. The first is more than a GPU is sent at once.
const MOST_TRIPS: [u64; 3] = [70, 5, 2];

/// Fields and scalars go by number. That of a field counts back from the newest, and wraps around.
#[derive(Clone, Debug)]
enum Line {
    Fill {
        to: usize,
        s: usize,
    },
    Copy {
        to: usize,
        from: usize,
    },
    /// `to = max(|a − s|, b − 500)`, as an expression.
    Combine {
        to: usize,
        a: usize,
        b: usize,
        s: usize,
    },
    Mix {
        to: usize,
        from: usize,
        s: usize,
    },
    /// Copies a part of the points.
    Patch {
        to: usize,
        from: usize,
        start: usize,
    },
    /// A stencil, which sees the field's boundaries.
    Spread {
        to: usize,
        from: usize,
    },
    /// A matrix that sends point `7i + 3` to `i`, unless the points are faces.
    Shuffle {
        to: usize,
        from: usize,
    },
    Swap(usize, usize),
    Dot {
        s: usize,
        a: usize,
        b: usize,
    },
    Pick {
        s: usize,
        from: usize,
        point: usize,
    },
    MixScalars {
        s: usize,
        other: usize,
    },
    CopyScalar {
        s: usize,
        other: usize,
    },
    /// Mixes the host's counter in, as a constant.
    MixCounter {
        to: usize,
        from: usize,
    },
    /// Takes the newest expression that is held, if there is one.
    UseHeld {
        to: usize,
    },
    /// Gives a field that is not borrowed a wall, with a scalar's value or else with 9.
    SetWall {
        to: usize,
        side: usize,
        s: Option<usize>,
    },
    /// Waits for the devices, outside loops.
    Sync,
    /// Adds 1 to the host's counter or resets it, outside closed loops.
    Count {
        resets: bool,
    },
    /// A branch on the host's counter.
    If {
        below: u64,
        body: Vec<Line>,
    },
    /// Ends the innermost loop, if there is one.
    StopIf {
        s: usize,
        below: f64,
        code: u32,
    },
    When {
        s: usize,
        below: f64,
        body: Vec<Line>,
    },
    Repeat {
        count: u64,
        is_closed: bool,
        body: Vec<Line>,
    },
    /// Runs a body with one more field: scratch, and with the boundaries of another.
    Let {
        like: usize,
        body: Vec<Line>,
    },
    /// Runs a body while the expression of a `Combine` is held.
    Hold {
        a: usize,
        b: usize,
        s: usize,
        body: Vec<Line>,
    },
}

/// Where a program runs.
#[derive(Clone, Copy, Debug)]
struct Setting {
    /// If not, the odd ones of the first fields are periodic. If so, they have walls.
    on_faces: bool,
    /// Whether the first field is an array with these [`GHOSTS`].
    borrows: bool,
}

const GHOSTS: [f64; 2] = [7.0, 11.0];

impl Setting {
    /// The lines that every program starts with.
    fn walls(self) -> Vec<Line> {
        let walls = [(0, 0, None), (0, 1, Some(1)), (2, 1, None)];
        let walls = walls.map(|(to, side, s)| Line::SetWall { to, side, s });
        if self.on_faces { walls.into() } else { Vec::new() }
    }
}

#[derive(Clone, Debug, PartialEq)]
struct State {
    fields: Vec<Vec<f64>>,
    scalars: Vec<f64>,
    counter: u64,
    /// A hash of how each loop ended.
    trace: u64,
}

impl State {
    fn start(seed: usize) -> Self {
        let value = |n: usize| ((n * n * 31 + n * (2 * seed + 1) + seed) % MODULUS as usize) as f64;
        let field = |f: usize| (0..POINTS).map(|i| value(f * POINTS + i)).collect();
        let scalars = (0..SCALARS).map(|s| value(1000 + s)).collect();
        Self { fields: (0..FIELDS).map(field).collect(), scalars, counter: 0, trace: 0 }
    }
}

/// The place of a field among `all`.
fn place(number: usize, all: usize) -> usize {
    all - 1 - number % all
}

/// The places of two different items.
fn places(first: usize, second: usize, all: usize) -> [usize; 2] {
    [place(first, all), place(first + 1 + second % (all - 1), all)]
}

fn lines() -> impl Strategy<Value = Vec<Line>> {
    let (f, s) = (|| prop_oneof![0..2_usize, 0..12_usize], || 0..SCALARS);
    let below = select(vec![15.0, 60.0, 300.0]);
    let plain = prop_oneof![
        1 => (f(), s()).prop_map(|(to, s)| Line::Fill { to, s }),
        1 => (f(), f()).prop_map(|(to, from)| Line::Copy { to, from }),
        2 => (f(), f(), f(), s()).prop_map(|(to, a, b, s)| Line::Combine { to, a, b, s }),
        4 => (f(), f(), s()).prop_map(|(to, from, s)| Line::Mix { to, from, s }),
        1 => (f(), f(), 0..POINTS).prop_map(|(to, from, start)| Line::Patch { to, from, start }),
        3 => (f(), f()).prop_map(|(to, from)| Line::Spread { to, from }),
        1 => (f(), f()).prop_map(|(to, from)| Line::Shuffle { to, from }),
        3 => (f(), f()).prop_map(|(a, b)| Line::Swap(a, b)),
        3 => (s(), f(), f()).prop_map(|(s, a, b)| Line::Dot { s, a, b }),
        1 => (s(), f(), 0..POINTS).prop_map(|(s, from, point)| Line::Pick { s, from, point }),
        3 => (s(), s()).prop_map(|(s, other)| Line::MixScalars { s, other }),
        1 => (s(), s()).prop_map(|(s, other)| Line::CopyScalar { s, other }),
        1 => (f(), f()).prop_map(|(to, from)| Line::MixCounter { to, from }),
        2 => f().prop_map(|to| Line::UseHeld { to }),
        1 => (f(), 0..2_usize, option::of(s())).prop_map(|(to, side, s)| Line::SetWall { to, side, s }),
        1 => Just(Line::Sync),
        3 => weighted(0.1).prop_map(|resets| Line::Count { resets }),
        3 => (s(), below, 1..9_u32).prop_map(|(s, below, code)| Line::StopIf { s, below, code }),
    ];
    let with_bodies = move |line: BoxedStrategy<Line>| {
        let (body, counts) = (|| vec(line.clone(), 1..7), select(vec![0, 1, 2, 3, 8, 70, 70]));
        prop_oneof![
            20 => line.clone(),
            1 => (s(), body()).prop_map(|(s, body)| Line::When { s, below: 600.0, body }),
            1 => (1..40_u64, body()).prop_map(|(below, body)| Line::If { below, body }),
            3 => (counts, any::<bool>(), body())
                .prop_map(|(count, is_closed, body)| Line::Repeat { count, is_closed, body }),
            3 => (f(), body()).prop_map(|(like, body)| Line::Let { like, body }),
            2 => (f(), f(), s(), body(), f()).prop_map(|(a, b, s, body, to)| {
                Line::Hold { a, b, s, body: [body, vec![Line::UseHeld { to }]].concat() }
            }),
        ]
    };
    let line = (0..2).fold(plain.boxed(), |line, _| with_bodies(line).boxed());
    let main = (any::<bool>(), vec(line.clone(), 3..10))
        .prop_map(|(is_closed, body)| vec![Line::Repeat { count: MOST_TRIPS[0], is_closed, body }]);
    let held = (any::<bool>(), f(), main).prop_map(|(holds, a, body)| match holds {
        true => {
            vec![Line::Hold { a, b: 1, s: 0, body: [body, vec![Line::UseHeld { to: 2 }]].concat() }]
        }
        false => body,
    });
    (vec(line.clone(), 0..4), held, vec(line, 0..3))
        .prop_map(|(before, main, after)| [before, main, after].concat())
}

fn random_programs_match_plain_rust(world: &World) -> Result<()> {
    // A GPU compiles each program, but not for new values, and those move the stops.
    let (cases, starts) = if has_gpu(world) { (8, 4) } else { (250, 1) };
    let settings = any::<[bool; 2]>().prop_map(|[on_faces, borrows]| Setting { on_faces, borrows });
    for_all(cases, (lines(), settings, 0..1000_usize), |(lines, setting, seed)| {
        let lines = [setting.walls(), lines].concat();
        for start in (seed..seed + starts).map(State::start) {
            let expected = oracle::run(&lines, setting, start.clone());
            for loops in [Loops::Ours, Loops::Plain] {
                assert_eq!(recorded::run(world, &lines, setting, &start, loops)?, expected);
            }
        }
        Ok(())
    });
    Ok(())
}
