//! The loop of an entry over its points.

use kernweave_device::abi::Codec;

use super::Walk;
use super::entry::Entry;
use super::text::{Value, Word, emit};
use crate::backend::device::{Code, Point, Var};
use crate::error::Result;
use crate::gpu_kernels::fold::Accumulate;

/// A reduction, and the registers of this thread's accumulator.
pub(super) struct Total {
    pub var: usize,
    pub codec: Codec,
    pub accumulator: Value,
}

/// What stays the same from point to point.
struct Pass {
    /// Each variable's words from the launch, or for a scalar its value.
    given: Vec<Value>,
    gate: String,
    totals: Vec<Total>,
    /// The axis along which a thread's points lie, and their distance.
    axis: usize,
    step: u32,
    is_flat: bool,
}

/// A position in the box, in 32-bit registers.
type Position = [String; 3];

impl Entry<'_> {
    pub fn pass(&mut self, walk: Walk) -> Result<Vec<Total>> {
        let (points, axis, step) = match walk {
            Walk::Alone | Walk::Chain(_) => return Ok(Vec::new()),
            Walk::Threads => (1, 2, 0),
            Walk::Flat(points) => (points, 2, self.variant.threads),
            Walk::Tiled(points) => (points, 0, 1),
        };
        let routine = self.routine;
        let is_read =
            |var| routine.calls.iter().flat_map(|it| &it.inputs).any(|it| it.var() == var);
        let given = routine.vars.iter().enumerate().map(|(number, var)| match var {
            Var::Scalar(_) if is_read(number) => self.load_scalar(number),
            _ => self.words(number),
        });
        let given = given.collect();
        let gate = self.load_gate();
        if !self.variant.is_small {
            self.end_if_closed(&gate);
        }
        let totals = routine.reductions().map(|(var, codec)| self.total(var, codec)).collect();
        let pass = Pass { given, gate, totals, axis, step, is_flat: axis == 2 };
        if walk == Walk::Threads {
            self.points(&pass, &["0", "0", "0"].map(String::from), 1)?;
        } else {
            self.tiles(&pass, points)?;
        }
        self.end_if_closed(&pass.gate);
        Ok(pass.totals)
    }

    pub fn total(&mut self, var: usize, codec: Codec) -> Total {
        Total {
            var,
            codec,
            accumulator: (0..4).map(|_| self.text.wide("mov.b64", &["0"])).collect(),
        }
    }

    /// Block b takes the tiles b, b + blocks and so on, counted from either end, unless it draws
    /// all after the first.
    fn tiles(&mut self, pass: &Pass, points: u32) -> Result<()> {
        let [planes, rows, row, rows_bits, row_bits, tiles_down, tiles_across, tiles, first, step] =
            self.tiling();
        let threads = self.variant.threads;
        let draws = self.variant.draws_tiles.then(|| self.draws(&tiles, points));
        let text = &mut self.text;
        let [again, next, rest, done] = [(); 4].map(|()| text.label());
        let [thread, turn, blocks] =
            ["%tid.x", "%ctaid.x", "%nctaid.x"].map(|it| text.narrow("mov.u32", &[it]));
        emit!(text, "{again}:\n.pragma \"nounroll\";");
        text.jump_if(&turn, "ge", &tiles, &done);
        if let Some(draws) = &draws {
            draws.begin_tile(text, &turn);
        }
        let tile = text.narrow("mad.lo.u32", &[&turn, &step, &first]);
        let (position, extent) = if pass.is_flat {
            let k = text.narrow("mad.lo.u32", &[&tile, &(points * threads).to_string(), &thread]);
            (["0".into(), "0".into(), k], row)
        } else {
            // Takes the lowest digit off the tile's number and off the thread's.
            let mut digit = |[tile, thread]: &[String; 2], count: &str, bits: &str| {
                let above = [
                    text.narrow("div.u32", &[tile, count]),
                    text.narrow("shr.u32", &[thread, bits]),
                ];
                let skipped = text.narrow("mul.lo.u32", &[&above[0], count]);
                let own = text.narrow("sub.u32", &[tile, &skipped]);
                let own = text.narrow("sub.u32", &[&own, &above[1]]);
                let first = text.narrow("shl.b32", &[&own, bits]);
                (text.narrow("add.u32", &[&first, thread]), above)
            };
            let (k, above) = digit(&[tile.clone(), thread], &tiles_across, &row_bits);
            let (j, [tile, thread]) = digit(&above, &tiles_down, &rows_bits);
            let bits = text.narrow("add.u32", &[&row_bits, &rows_bits]);
            let depth = text.narrow("shr.u32", &[&threads.to_string(), &bits]);
            let i = text.narrow("mad.lo.u32", &[&tile, &depth, &thread]);
            let i = text.narrow("mul.lo.u32", &[&i, &points.to_string()]);
            text.jump_if(&k, "ge", &row, &next);
            text.jump_if(&j, "ge", &rows, &next);
            ([i, j, k], planes)
        };
        let (along, step) = (&position[pass.axis], pass.step);
        if points > 1 {
            let last = self.text.narrow("add.u32", &[along, &((points - 1) * step).to_string()]);
            self.text.jump_if(&last, "ge", &extent, &rest);
            self.points(pass, &position, points)?;
            emit!(self.text, "bra {next};\n{rest}:\n.pragma \"nounroll\";");
        }
        self.text.jump_if(along, "ge", &extent, &next);
        self.points(pass, &position, 1)?;
        if points > 1 {
            emit!(self.text, "add.u32 {along}, {along}, {step};\nbra {rest};");
        }
        emit!(self.text, "{next}:");
        if let Some(draws) = &draws {
            draws.end_tile(&mut self.text, &turn);
        }
        emit!(self.text, "add.u32 {turn}, {turn}, {blocks};\nbra {again};\n{done}:");
        Ok(())
    }

    /// For each of `count` points, the value of a word that changes evenly over the box.
    fn ramp(
        &mut self,
        pass: &Pass,
        at: &Position,
        first: &str,
        steps: [&str; 3],
        count: u32,
    ) -> Vec<Word> {
        let mut sum = first.to_owned();
        for axis in if pass.is_flat { 2..3 } else { 0..3 } {
            let position = self.text.wide("cvt.u64.u32", &[&at[axis]]);
            sum = self.text.wide("mad.lo.u64", &[&position, steps[axis], &sum]);
        }
        let distances = (0..count).map(|point| (point * pass.step).to_string());
        distances
            .map(|distance| self.text.wide("mad.lo.u64", &[steps[pass.axis], &distance, &sum]))
            .collect()
    }

    /// All loads come first and all stores last, so that nothing stands between the loads.
    fn points(&mut self, pass: &Pass, at: &Position, count: u32) -> Result<()> {
        let routine = self.routine;
        let ramps = routine.vars.iter().zip(&pass.given).map(|(var, given)| match var {
            Var::Place(width) => {
                let step = width.unit().size.to_string();
                self.ramp(pass, at, &given[0], [&given[1], &given[2], &step], count)
            }
            Var::Ramp => self.ramp(pass, at, &given[0], [1, 2, 3].map(|i| &*given[i]), count),
            _ => Vec::new(),
        });
        let ramps: Vec<_> = ramps.collect();
        let mut points = vec![pass.given.clone(); count as usize];
        for (point, values) in points.iter_mut().enumerate() {
            for ((var, value), ramp) in routine.vars.iter().zip(values).zip(&ramps) {
                match *var {
                    Var::Field(field @ Point { load: true, .. }) => {
                        let address = self.address(pass, field, &ramps[field.place][point]);
                        *value = self.text.load(&address, field.width);
                    }
                    Var::Place(_) | Var::Ramp => *value = vec![ramp[point].clone()],
                    _ => {}
                }
            }
        }
        // A small launch is all latency, so its first loads do not wait for the gate.
        if self.variant.is_small {
            self.end_if_closed(&pass.gate);
        }
        let mut terms = Vec::new();
        for values in &mut points {
            for call in &routine.calls {
                for (var, value) in self.call(call, values)? {
                    let total = pass.totals.iter().find(|total| total.var == var);
                    terms.extend(total.map(|total| (total, value[0].clone())));
                    values[var] = value;
                }
            }
        }
        for (point, values) in points.iter().enumerate() {
            for (var, field) in routine.points().filter(|(_, field)| field.store) {
                let address = self.address(pass, field, &ramps[field.place][point]);
                self.text.store(&address, field.width, &values[var]);
            }
        }
        for (total, term) in terms {
            let sum = self.fold_step(Code::of(Accumulate), total, &[&term], 4)?;
            self.text.assign(&total.accumulator, &sum);
        }
        Ok(())
    }

    /// That of a component, given its element's.
    fn address(&mut self, pass: &Pass, field: Point, element: &str) -> Word {
        let Some([gap, number]) = field.component else { return element.into() };
        self.text.wide("mad.lo.u64", &[&pass.given[gap][0], &number.to_string(), element])
    }

    /// Pastes a kernel that takes an accumulator, its codec and `more`.
    pub fn fold_step(
        &mut self,
        code: Code,
        total: &Total,
        more: &[&str],
        outputs: usize,
    ) -> Result<Value> {
        let codec = total.codec.word().to_string();
        let inputs = total.accumulator.iter().chain([&codec]).map(|word| &**word);
        self.text.paste(code, &inputs.chain(more.iter().copied()).collect::<Vec<_>>(), outputs)
    }
}
