//! A random program as statements.

use kernweave::{
    Borrowed, Boundary, Entries, Expr, Field, Grid, Matrix, Result, Scalar, Side, World,
};
use kernweave::{dot, launch, stop_if, when};

use super::plain::{self, Machine};
use super::{GHOSTS, Line, MOST_TRIPS, POINTS, Setting, State, place, places};
use crate::kernels::{Mix, NoteEnding, Spread, Wrap};

#[derive(Clone, Copy, PartialEq)]
pub enum Loops {
    /// `repeat`, `replay`, `stop_if` and `when`.
    Ours,
    /// `for` and `if`, on values that the host reads.
    Plain,
}

struct Program {
    grid: Grid<1>,
    setting: Setting,
    shuffle: Option<Matrix<f64>>,
    fields: Vec<Field<f64>>,
    scalars: Vec<Scalar<f64>>,
    held: Vec<Expr<f64>>,
    counter: u64,
    trace: Scalar<u64>,
}

/// No closed loop counts, and each gives back the fields and expressions that it has added.
impl kernweave::State for Program {}

pub fn run(
    world: &World,
    lines: &[Line],
    setting: Setting,
    start: &State,
    loops: Loops,
) -> Result<State> {
    let (grid, shuffle) = if setting.on_faces {
        (world.grid([POINTS - 1])?.faces(0), None)
    } else {
        let grid = world.grid([POINTS])?;
        let entries = Entries::triplets((0..POINTS).map(|i| (i, (7 * i + 3) % POINTS, 1.0)));
        let shuffle = Matrix::new(&grid, entries)?;
        (grid, Some(shuffle))
    };
    let mut array = [&GHOSTS[..1], &start.fields[0], &GHOSTS[1..]].concat();
    let end = world.borrowing(|scope| {
        let fields = start.fields.iter().map(|values| grid.field(|[i]| values[i]));
        let mut fields = fields.collect::<Result<Vec<_>>>()?;
        if setting.borrows {
            fields[0] = scope.field(&grid, Borrowed::from(&mut array).ghosts(1))?;
        }
        for field in fields.iter_mut().skip(1).step_by(2).filter(|_| !setting.on_faces) {
            field.set_boundaries(Boundary::periodic());
        }
        let mut program = Program {
            grid: grid.clone(),
            setting,
            shuffle,
            fields,
            scalars: start.scalars.iter().map(|&value| world.scalar(value)).collect(),
            held: Vec::new(),
            counter: 0,
            trace: world.scalar(0),
        };
        match loops {
            Loops::Ours => program.run(lines, 0, false),
            Loops::Plain => program.counter = plain::run(&mut program, lines),
        }
        Ok(State {
            fields: program.fields.iter().map(Field::to_vec).collect::<Result<_>>()?,
            scalars: program.scalars.iter().map(Scalar::get).collect::<Result<_>>()?,
            counter: program.counter,
            trace: program.trace.get()?,
        })
    })?;
    if setting.borrows {
        assert_eq!(array, [&GHOSTS[..1], &end.fields[0], &GHOSTS[1..]].concat());
    }
    Ok(end)
}

fn pair<T>(all: &mut [T], first: usize, second: usize) -> [&mut T; 2] {
    all.get_disjoint_mut(places(first, second, all.len())).unwrap()
}

impl Program {
    fn run(&mut self, lines: &[Line], depth: usize, in_closed: bool) {
        let world = self.grid.world();
        for line in lines {
            match *line {
                Line::Sync if depth == 0 => world.sync().unwrap(),
                Line::Count { resets } if !in_closed => {
                    self.counter = if resets { 0 } else { self.counter + 1 };
                }
                Line::If { below, ref body } if self.counter < below => {
                    self.run(body, depth, in_closed);
                }
                Line::StopIf { s, below, code } if depth > 0 => {
                    stop_if(self.scalars[s].less(below), code);
                }
                Line::When { s, below, ref body } => {
                    when(self.scalars[s].less(below), || self.run(body, depth, in_closed));
                }
                Line::Repeat { count, is_closed, ref body } => {
                    let count = count.min(MOST_TRIPS[depth]);
                    let ending = if is_closed {
                        world
                            .replay(count, &mut *self, |program| program.run(body, depth + 1, true))
                    } else {
                        world.repeat(count, || self.run(body, depth + 1, in_closed))
                    };
                    let ending = ending.unwrap();
                    launch(NoteEnding, (), (&mut self.trace, &ending.iterations, &ending.code));
                }
                Line::Let { ref body, .. } | Line::Hold { ref body, .. } => {
                    self.enter(line);
                    self.run(body, depth, in_closed);
                    self.leave(line);
                }
                Line::Sync | Line::Count { .. } | Line::If { .. } | Line::StopIf { .. } => {}
                _ => self.statement(line, self.counter),
            }
        }
    }

    /// A statement that changes nothing, for a line that may record no other. Any statement after
    /// a stop decides whether the trip counts as complete.
    fn touch(&mut self) {
        let same = &self.scalars[0] * 1.0;
        self.scalars[0].set(same);
    }

    fn combined(&self, a: usize, b: usize, s: usize) -> Expr<f64> {
        let [a, b] = [a, b].map(|number| &self.fields[place(number, self.fields.len())]);
        (a - &self.scalars[s]).abs().max(b - 500.0)
    }
}

impl Machine for Program {
    fn is_below(&self, s: usize, limit: f64) -> bool {
        self.scalars[s].get().unwrap() < limit
    }

    fn note_ending(&mut self, done: u64, code: u32) {
        let world = self.grid.world();
        launch(NoteEnding, (), (&mut self.trace, &world.scalar(done), &world.scalar(code)));
    }

    fn enter(&mut self, line: &Line) {
        match *line {
            Line::Let { like, .. } => {
                self.fields.push(self.fields[place(like, self.fields.len())].scratch_like());
                self.touch();
            }
            Line::Hold { a, b, s, .. } => self.held.push(self.combined(a, b, s)),
            _ => unreachable!(),
        }
    }

    fn leave(&mut self, line: &Line) {
        if let Line::Let { .. } = line {
            self.fields.pop();
        } else {
            self.held.pop();
        }
    }

    fn statement(&mut self, line: &Line, counter: u64) {
        if let Line::SetWall { .. } | Line::UseHeld { .. } | Line::Shuffle { .. } = line {
            self.touch();
        }
        let (f, k) = (&mut self.fields[..], &mut self.scalars[..]);
        let all = f.len();
        let at = |number| place(number, all);
        match *line {
            Line::Fill { to, s } => f[at(to)].set(&k[s]),
            Line::Copy { to, from } => {
                let value = Expr::from(&f[at(from)]);
                f[at(to)].set(value);
            }
            Line::Combine { to, a, b, s } => {
                let value = self.combined(a, b, s);
                self.fields[at(to)].set(value);
            }
            Line::UseHeld { to } => {
                self.held.last().inspect(|&value| f[at(to)].set(value.clone()));
            }
            Line::MixCounter { to, from } => {
                let [to, from] = pair(f, to, from);
                launch(Mix, (), (to, &*from, counter as f64));
            }
            Line::SetWall { to, side, s } if at(to) > 0 || !self.setting.borrows => {
                let side = [Side::Lower, Side::Upper][side];
                match s {
                    Some(s) => f[at(to)].set_wall(0, side, &k[s]),
                    None => f[at(to)].set_wall(0, side, 9.0),
                }
            }
            Line::Mix { to, from, s } => {
                let [to, from] = pair(f, to, from);
                launch(Mix, (), (to, &*from, &k[s]));
            }
            Line::Patch { to, from, start } => {
                let value = Expr::from(&f[at(from)]);
                self.grid.part([start; 1].map(|start| start..POINTS)).set(&mut f[at(to)], value);
            }
            Line::Spread { to, from } => {
                let [to, from] = pair(f, to, from);
                launch(Spread, to, &*from);
            }
            Line::Shuffle { to, from } => {
                let [to, from] = pair(f, to, from);
                self.shuffle.as_ref().inspect(|shuffle| shuffle.apply(to, from));
            }
            Line::Swap(a, b) => {
                let [a, b] = pair(f, a, b);
                a.swap(b);
            }
            Line::Dot { s, a, b } => launch(Wrap, &mut k[s], &dot(&f[at(a)], &f[at(b)])),
            Line::Pick { s, from, point } => k[s].set(f[at(from)].at([point])),
            Line::MixScalars { s, other } => {
                let [s, other] = pair(k, s, other);
                launch(Mix, (), (s, &*other, 7.0));
            }
            Line::CopyScalar { s, other } => {
                let [s, other] = pair(k, s, other);
                s.set(&*other);
            }
            _ => {}
        }
    }
}
