//! The hierarchy of levels, and the V-cycle over it.
//!
//! Corrections are constant on each coarse cell, and residuals are summed over it, so the two
//! transfers are each other's transpose. A coarse face conducts what its fine faces do, over the
//! longer distance. Unlike linear interpolation, this stays fast across jumps in the coefficients.

use std::cell::RefCell;
use std::panic::RefUnwindSafe;
use std::rc::Rc;

use kernweave_device::Float;

use super::Elliptic;
use super::axis::{Joins, next_joins};
use super::coarsening::{Link, Restriction, sums};
use super::stencil::{Geometry, Stencil, Stored, Uniform, zeros};
use crate::api::field::Within;
use crate::engine::plan::Boundaries;
use crate::engine::store::{Tenure, fresh_id};
use crate::{Field, Layout, Operator, Result, RowScales};

/// With fewer points than this on each shard, a level spends its time on messages.
const LEAST_ON_A_SHARD: u64 = 4096;

/// The weights of three Jacobi sweeps in two and in three dimensions: the inverse roots of the
/// Chebyshev polynomial on [1/(2D), 1], where the modes lie that a coarser level cannot show.
fn sweep_weights(dims: usize) -> [f64; 3] {
    let lowest = 0.5 / dims as f64;
    let (middle, off) = ((1.0 + lowest) / 2.0, (1.0 - lowest) / 2.0 * 0.75_f64.sqrt());
    [middle + off, middle, middle - off].map(f64::recip)
}

/// Geometric multigrid for an [`Elliptic`] operator.
///
/// As an [`Operator`] it is one V-cycle from zero: symmetric and positive definite, so it
/// preconditions [`Cg`](crate::Cg). With [`Richardson`](crate::Richardson) it runs on its own. The
/// levels depend on the global grid alone, so the bits do not depend on the layout.
pub struct Multigrid<T> {
    operator: Elliptic<T>,
    finest: RefCell<Level<T>>,
    id: u64,
}

impl<T> RefUnwindSafe for Multigrid<T> {}

struct Level<T> {
    /// Where coefficients are stored, the inverse of each row's bound.
    scale: Option<Field<T>>,
    /// None for a single cell.
    below: Option<Box<Below<T>>>,
}

/// Two iterates that take turns, and the next level.
type Below<T> = ([Field<T>; 2], Coarser<T>);

/// A level as the one above it sees it.
struct Coarser<T> {
    link: Link<T>,
    /// If both levels are uniform and this one halves every axis, its last position.
    halved: Option<[i64; 3]>,
    /// What makes its stored conductances from those above, if they are stored.
    faces: Vec<Restriction<T>>,
    /// If it lives on fewer shards than the level above, room on those shards.
    staging: Option<Field<T>>,
    stencil: Stencil<T>,
    b: Field<T>,
    x: Field<T>,
    level: Level<T>,
}

impl<T: Float> Multigrid<T> {
    /// Builds the levels, down to a single cell.
    #[track_caller]
    pub fn new(operator: &Elliptic<T>) -> Result<Self> {
        let stencil = operator.0.stencil.borrow();
        let mut finest = Level::new(&operator.0.geometry, &stencil, 0.0)?;
        finest.update(&stencil);
        Ok(Self { operator: operator.clone(), finest: finest.into(), id: fresh_id() })
    }

    /// The operator that it inverts.
    pub fn operator(&self) -> &Elliptic<T> {
        &self.operator
    }

    /// Reads the varying coefficients again, for the operator and all levels. This can stand in a
    /// loop.
    #[track_caller]
    pub fn update(&self) {
        self.operator.update();
        self.finest.borrow_mut().update(&self.operator.0.stencil.borrow());
    }
}

impl<T: Float> Operator<T> for Multigrid<T> {
    fn row_layout(&self) -> Option<&Layout> {
        self.operator.row_layout()
    }

    fn revision(&self) -> Option<u64> {
        Some(self.id)
    }

    fn apply(&self, y: &mut Field<T>, x: &Field<T>) {
        if self.operator.accepts(y) && self.operator.accepts(x) {
            let parts = &self.operator.0;
            self.finest.borrow_mut().cycle(&parts.stencil.borrow(), &parts.walls, y, x);
        }
    }

    fn inverted_row_scales(&self) -> Option<RowScales<'_, T>> {
        self.operator.row_scales()
    }
}

impl<T: Float> Level<T> {
    #[track_caller]
    fn new(geometry: &Geometry, stencil: &Stencil<T>, mut widest: f64) -> Result<Self> {
        let layout = &geometry.layout;
        let scale = if let Stencil::Stored(_) = stencil { Some(zeros(layout)?) } else { None };
        let Some(joins) = next_joins(&geometry.axes, &mut widest) else {
            return Ok(Self { scale, below: None });
        };
        let coarser = Coarser::new(geometry, stencil, &joins, widest)?;
        Ok(Self { scale, below: Some(Box::new(([zeros(layout)?, zeros(layout)?], coarser))) })
    }

    #[track_caller]
    fn update(&mut self, stencil: &Stencil<T>) {
        if let (Stencil::Stored(stored), Some(scale)) = (stencil, &mut self.scale) {
            stored.write_scale(scale);
        }
        if let Some((_, coarser)) = self.below.as_deref_mut() {
            coarser.update(stencil);
        }
    }

    /// Records `x ≈ A⁻¹ b`.
    #[track_caller]
    fn cycle(&mut self, a: &Stencil<T>, walls: &Rc<Boundaries>, x: &mut Field<T>, b: &Field<T>) {
        let smoother = Smoother { a, walls, b, scale: self.scale.as_ref() };
        let Some(([u, v], coarser)) = self.below.as_deref_mut() else {
            return x.set(smoother.step(1.0) * b);
        };
        let [first, second, third] = sweep_weights(b.layout().partition.dims);
        smoother.start(v, u, [first, second]);
        smoother.sweep(u, v, third);

        coarser.restrict_residual(&smoother, u, v);
        coarser.level.cycle(&coarser.stencil, walls, &mut coarser.x, &coarser.b);
        coarser.correct(u, walls);

        // A chain need not store what the last sweep overwrites. Borrowed memory has no room for walls.
        let between = if x.cell().tenure.get() == Tenure::Owned { &mut *x } else { v };
        smoother.sweep(between, u, third);
        smoother.sweep(u, between, second);
        smoother.sweep(x, u, first);
    }
}

/// Weighted Jacobi sweeps on A x = b. Each is one pass.
struct Smoother<'a, T> {
    a: &'a Stencil<T>,
    walls: &'a Rc<Boundaries>,
    b: &'a Field<T>,
    scale: Option<&'a Field<T>>,
}

impl<T: Float> Smoother<'_, T> {
    fn step(&self, weight: f64) -> crate::Expr<T> {
        match (self.a, self.scale) {
            (_, Some(scale)) => weight * scale,
            (Stencil::Uniform(it), _) if it.bound > 0.0 => (weight / it.bound).into(),
            _ => 0.0.into(),
        }
    }

    /// A x, in a field that is never stored.
    #[track_caller]
    fn times(&self, x: &Field<T>) -> Field<T> {
        let mut product = x.layout().scratch();
        self.a.apply(&mut product, x, self.walls);
        product
    }

    #[track_caller]
    fn sweep(&self, next: &mut Field<T>, x: &Field<T>, weight: f64) {
        next.set(x + self.step(weight) * (self.b - &self.times(x)));
    }

    /// Two sweeps from zero. With a constant step they are one pass that reads only b.
    #[track_caller]
    fn start(&self, x: &mut Field<T>, spare: &mut Field<T>, [first, second]: [f64; 2]) {
        if let Stencil::Uniform(Uniform { bound, .. }) = self.a {
            let (b, ab) = (self.b, &self.times(self.b));
            return x.set(self.step(1.0) * ((first + second) * b - first * second / bound * ab));
        }
        spare.set(self.step(first) * self.b);
        self.sweep(x, spare, second);
    }
}

impl<T: Float> Coarser<T> {
    #[track_caller]
    fn new(fine: &Geometry, above: &Stencil<T>, joins: &[Joins], widest: f64) -> Result<Self> {
        let link = Link::new(&fine.layout, joins, sums)?;
        let gathered = link.coarse.partition.gathered(LEAST_ON_A_SHARD);
        let layout = Layout::new(&fine.layout.runtime, gathered);
        let axes = fine.axes.iter().zip(joins).map(|(axis, joins)| axis.joined(joins)).collect();
        let coarse = Geometry { layout: layout.clone(), axes, ..*fine };

        let (stencil, faces) = match above {
            Stencil::Uniform(_) => (Stencil::constant(&coarse)?, Vec::new()),
            Stencil::Stored(stored) => {
                let faces =
                    (0..joins.len()).map(|axis| face_restriction([fine, &coarse], joins, axis));
                let stencil = Stencil::Stored(Stored::zeros(&layout, stored.mass.is_some())?);
                (stencil, faces.collect::<Result<_>>()?)
            }
        };
        let halves = fine.axes.iter().zip(&coarse.axes).all(|(a, b)| a.cells() == 2 * b.cells());
        Ok(Self {
            halved: halves.then(|| coarse.last()),
            faces,
            staging: if layout == link.coarse { None } else { Some(zeros(&link.coarse)?) },
            b: zeros(&layout)?,
            x: zeros(&layout)?,
            level: Level::new(&coarse, &stencil, widest)?,
            stencil,
            link,
        })
    }

    #[track_caller]
    fn update(&mut self, above: &Stencil<T>) {
        if let (Stencil::Stored(fine), Stencil::Stored(coarse)) = (above, &mut self.stencil) {
            let restrictions = self.faces.iter().chain([&self.link.restriction]);
            let pairs = coarse.fields_mut().zip(fine.fields()).zip(restrictions);
            for (number, ((coarse, fine), restriction)) in pairs.enumerate() {
                let fine = Within(fine, &fine.boundaries, self.link.reach);
                let mut staging =
                    self.staging.as_ref().map(|cells| match number < self.faces.len() {
                        true => cells.layout().faces_across(number).scratch(),
                        false => cells.scratch_like(),
                    });
                restriction.apply(staging.as_mut().unwrap_or(coarse), fine);
                staging.inspect(|staging| coarse.recut_from(staging));
            }
        }
        self.level.update(&self.stencil);
    }

    #[track_caller]
    fn restrict_residual(&mut self, fine: &Smoother<T>, x: &Field<T>, spare: &mut Field<T>) {
        let (to, reach) = (self.staging.as_mut().unwrap_or(&mut self.b), self.link.reach);
        if let (&Stencil::Uniform(Uniform { conductances, mass, .. }), Some(last)) =
            (fine.a, self.halved)
        {
            let (b, near) = (Within(fine.b, fine.walls, reach), Within(x, fine.walls, reach + 1));
            let (inputs, dims) = ((b, near, conductances, mass, last), x.layout().partition.dims);
            launch_in!(dims, CoarseResidual2 | CoarseResidual3, to, inputs);
        } else {
            spare.set(fine.b - &fine.times(x));
            self.link.restriction.apply(to, Within(spare, fine.walls, reach));
        }
        if let Some(staging) = &self.staging {
            self.b.recut_from(staging);
        }
    }

    #[track_caller]
    fn correct(&mut self, x: &mut Field<T>, walls: &Rc<Boundaries>) {
        if let Some(staging) = &mut self.staging {
            staging.recut_from(&self.x);
        }
        let mut correction = x.scratch_like();
        self.link.prolong(&mut correction, self.staging.as_ref().unwrap_or(&self.x), walls);
        *x += &correction;
    }
}

/// Adds up the fine faces in each coarse face across one axis, and accounts for the longer way.
fn face_restriction<T: Float>(
    [fine, coarse]: [&Geometry; 2],
    joins: &[Joins],
    across: usize,
) -> Result<Restriction<T>> {
    let face = |(number, &under): (usize, &u32)| {
        let before = fine.axes[across].conductance(under as usize);
        let ratio =
            if before == 0.0 { 0.0 } else { coarse.axes[across].conductance(number) / before };
        ([under; 2], [ratio, 0.0])
    };
    let taps = |(axis, joins): (usize, &Joins)| match axis == across {
        true => joins.iter().enumerate().map(face).collect(),
        false => sums(joins),
    };
    Restriction::new(&fine.layout.world(), joins.iter().enumerate().map(taps))
}
