//! What a random program means, in plain Rust.

use super::plain::{self, Machine};
use super::{GHOSTS, Line, POINTS, Setting, State, place, places};
use crate::kernels::{MODULUS, note_ending};

/// What lies beyond one end of a field.
#[derive(Clone, Copy)]
enum Beyond {
    Value(f64),
    Periodic,
    /// A wall with this scalar's value, or else with 9.
    Wall(Option<usize>),
}

struct Oracle {
    state: State,
    setting: Setting,
    ends: Vec<[Beyond; 2]>,
    held: Vec<Vec<f64>>,
}

pub fn run(lines: &[Line], setting: Setting, state: State) -> State {
    let ends = (0..state.fields.len()).map(|number| match number {
        0 if setting.borrows => GHOSTS.map(Beyond::Value),
        1 | 3 if !setting.on_faces => [Beyond::Periodic; 2],
        _ => [Beyond::Value(0.0); 2],
    });
    let mut oracle = Oracle { ends: ends.collect(), state, setting, held: Vec::new() };
    oracle.state.counter = plain::run(&mut oracle, lines);
    oracle.state
}

fn mix(x: f64, other: f64, k: f64) -> f64 {
    (3.0 * x + k * other + 1.0) % MODULUS
}

impl Machine for Oracle {
    fn is_below(&self, s: usize, limit: f64) -> bool {
        self.state.scalars[s] < limit
    }

    fn note_ending(&mut self, done: u64, code: u32) {
        note_ending(&mut self.state.trace, &done, &code);
    }

    fn enter(&mut self, line: &Line) {
        let all = self.state.fields.len();
        match *line {
            Line::Let { like, .. } => {
                self.ends.push(self.ends[place(like, all)]);
                self.state.fields.push(vec![0.0; POINTS]);
                self.pin();
            }
            Line::Hold { a, b, s, .. } => self.held.push(self.combined(a, b, s)),
            _ => unreachable!(),
        }
    }

    fn leave(&mut self, line: &Line) {
        if let Line::Let { .. } = line {
            self.ends.pop();
            self.state.fields.pop();
        } else {
            self.held.pop();
        }
    }

    fn statement(&mut self, line: &Line, counter: u64) {
        self.compute(line, counter);
        self.pin();
    }
}

impl Oracle {
    fn wall(&self, s: Option<usize>) -> f64 {
        s.map_or(9.0, |s| self.state.scalars[s])
    }

    fn pin(&mut self) {
        for (number, ends) in self.ends.iter().enumerate().filter(|_| self.setting.on_faces) {
            for (end, point) in ends.iter().zip([0, POINTS - 1]) {
                if let Beyond::Wall(s) = *end {
                    self.state.fields[number][point] = self.wall(s);
                }
            }
        }
    }

    /// A field with one more point at each end.
    fn padded(&self, number: usize) -> Vec<f64> {
        let (u, inward) = (&self.state.fields[number], usize::from(self.setting.on_faces));
        let [before, after] = [0, 1].map(|side| match self.ends[number][side] {
            Beyond::Value(value) => value,
            Beyond::Periodic => u[[POINTS - 1, 0][side]],
            Beyond::Wall(s) => 2.0 * self.wall(s) - u[[inward, POINTS - 1 - inward][side]],
        });
        [&[before], &u[..], &[after]].concat()
    }

    fn combined(&self, a: usize, b: usize, s: usize) -> Vec<f64> {
        let State { fields, scalars, .. } = &self.state;
        let [a, b] = [a, b].map(|number| &fields[place(number, fields.len())]);
        a.iter().zip(b).map(|(a, b)| (a - scalars[s]).abs().max(b - 500.0)).collect()
    }

    fn compute(&mut self, line: &Line, counter: u64) {
        let (f, k) = (self.state.fields.clone(), self.state.scalars.clone());
        let all = f.len();
        let mut new = None;
        let mut set = |to: usize, at: &dyn Fn(usize) -> f64| {
            new = Some((to, (0..POINTS).map(at).collect()));
        };
        let field = |number| &f[place(number, all)];
        match *line {
            Line::Fill { to, s } => set(place(to, all), &|_| k[s]),
            Line::Copy { to, from } => set(place(to, all), &|i| field(from)[i]),
            Line::Combine { to, a, b, s } => {
                let values = self.combined(a, b, s);
                set(place(to, all), &|i| values[i]);
            }
            Line::UseHeld { to } => {
                self.held.last().inspect(|values| set(place(to, all), &|i| values[i]));
            }
            Line::MixCounter { to, from } => {
                let [to, from] = places(to, from, all);
                set(to, &|i| mix(f[to][i], f[from][i], counter as f64));
            }
            Line::SetWall { to, side, s } if place(to, all) > 0 || !self.setting.borrows => {
                self.ends[place(to, all)][side] = Beyond::Wall(s);
            }
            Line::Mix { to, from, s } => {
                let [to, from] = places(to, from, all);
                set(to, &|i| mix(f[to][i], f[from][i], k[s]));
            }
            Line::Patch { to, from, start } => {
                set(place(to, all), &|i| field(if i < start { to } else { from })[i]);
            }
            Line::Spread { to, from } => {
                let [to, from] = places(to, from, all);
                let u = self.padded(from);
                set(to, &|i| (u[i] + 3.0 * u[i + 1] + u[i + 2]).rem_euclid(MODULUS));
            }
            Line::Shuffle { to, from } if !self.setting.on_faces => {
                let [to, from] = places(to, from, all);
                set(to, &|i| f[from][(7 * i + 3) % POINTS]);
            }
            Line::Swap(a, b) => {
                let [a, b] = places(a, b, all);
                self.state.fields.swap(a, b);
            }
            Line::Dot { s, a, b } => {
                let products = field(a).iter().zip(field(b)).map(|(a, b)| a * b);
                self.state.scalars[s] = products.sum::<f64>() % MODULUS;
            }
            Line::Pick { s, from, point } => self.state.scalars[s] = field(from)[point],
            Line::MixScalars { s, other } => {
                let [s, other] = places(s, other, k.len());
                self.state.scalars[s] = mix(k[s], k[other], 7.0);
            }
            Line::CopyScalar { s, other } => {
                let [s, other] = places(s, other, k.len());
                self.state.scalars[s] = k[other];
            }
            _ => {}
        }
        if let Some((to, values)) = new {
            self.state.fields[to] = values;
        }
    }
}
