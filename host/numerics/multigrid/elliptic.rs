//! The operator −∇·(k ∇u) + c u on a grid of cells, as a user describes it.

use std::cell::RefCell;
use std::panic::{Location, RefUnwindSafe};
use std::rc::Rc;

use kernweave_device::Float;

use super::axis::{Axis, Wall};
use super::coarsening::{check_grid, lives_on};
use super::stencil::{Factors, Geometry, Stencil, Stored};
use crate::api::field::{Within, no_such_axis};
use crate::engine::plan::{Beyond, Boundaries};
use crate::engine::store::fresh_id;
use crate::numerics::solvers::{RowScales, ScaleRange};
use crate::{Boundary, Error, Expr, Field, Grid, Layout, Operator, Result, Side, Table, max, min};

/// The operator −∇·(k ∇u) + c u by finite volumes, on a grid of two or three dimensions.
///
/// It is symmetric, and has its own [`Wall`]s: the boundaries of the fields that it is applied to
/// play no part. Where cells differ in size, each row is weighted by its cell's volume; see
/// [`weigh`](Self::weigh). A clone is the same operator.
#[derive(Clone)]
pub struct Elliptic<T>(pub(super) Rc<Parts<T>>);

impl<T> RefUnwindSafe for Elliptic<T> {}

pub(super) struct Parts<T> {
    pub geometry: Geometry,
    /// Zeros, or the other end of a periodic axis.
    pub walls: Rc<Boundaries>,
    pub stencil: RefCell<Stencil<T>>,
    volumes: Factors<T>,
    diffusion: Option<Diffusion<T>>,
    reaction: Option<Expr<T>>,
    /// Of the rows, if no coefficient can change.
    scales: Option<ScaleRange>,
}

/// A k that varies, and what takes it from the cells to the faces across each axis.
struct Diffusion<T> {
    cells: Expr<T>,
    walls: Rc<Boundaries>,
    faces: Vec<(Factors<T>, Table<T>)>,
}

/// Describes an [`Elliptic`] operator. It starts as −∇² on cells of width 1 with Dirichlet walls.
#[must_use]
pub struct EllipticBuilder<T, const D: usize> {
    grid: Grid<D>,
    spacing: [f64; D],
    widths: [Option<Vec<f64>>; D],
    walls: [[Wall; 2]; D],
    diffusion: (f64, Option<Expr<T>>),
    reaction: (f64, Option<Expr<T>>),
    error: Option<Error>,
}

impl<T: Float, const D: usize> EllipticBuilder<T, D> {
    /// The width of the cells along each axis.
    pub fn spacing(self, spacing: [f64; D]) -> Self {
        Self { spacing, ..self }
    }

    /// The width of each cell along one axis of a stretched grid, in place of its spacing.
    #[track_caller]
    pub fn widths(mut self, axis: usize, widths: &[f64]) -> Self {
        match self.widths.get_mut(axis) {
            Some(place) => *place = Some(widths.into()),
            None => self.error = Some(no_such_axis(axis, D)),
        }
        self
    }

    /// The condition on all sides.
    pub fn walls(self, wall: Wall) -> Self {
        Self { walls: [[wall; 2]; D], ..self }
    }

    /// The condition on one side.
    #[track_caller]
    pub fn wall(mut self, axis: usize, side: Side, wall: Wall) -> Self {
        match self.walls.get_mut(axis) {
            Some(walls) => walls[side as usize] = wall,
            None => self.error = Some(no_such_axis(axis, D)),
        }
        self
    }

    /// A constant k, which is positive.
    pub fn diffusion(self, k: f64) -> Self {
        Self { diffusion: (k, None), ..self }
    }

    /// A positive k in each cell, such as `&k` or `1.0 / &density`. A face gets the harmonic mean.
    pub fn varying_diffusion(self, k: impl Into<Expr<T>>) -> Self {
        Self { diffusion: (1.0, Some(k.into().following())), ..self }
    }

    /// A constant c, which is not negative.
    pub fn reaction(self, c: f64) -> Self {
        Self { reaction: (c, None), ..self }
    }

    /// A c in each cell, which is not negative.
    pub fn varying_reaction(self, c: impl Into<Expr<T>>) -> Self {
        Self { reaction: (1.0, Some(c.into().following())), ..self }
    }

    fn axis(&self, axis: usize) -> Result<Axis> {
        let (cells, walls) = (self.grid.shape()[axis], self.walls[axis]);
        let widths = self.widths[axis].clone().unwrap_or_else(|| vec![self.spacing[axis]; cells]);
        let cause = if widths.len() != cells {
            format!("has {cells} cells and {} widths", widths.len())
        } else if let Some(width) = widths.iter().find(|&&width| !is_positive(width)) {
            format!("has a cell of width {width}; widths are positive and finite")
        } else if (walls[0] == Wall::Periodic) != (walls[1] == Wall::Periodic) {
            "is periodic on one side only".into()
        } else {
            return Ok(Axis::new(widths, walls));
        };
        Err(Error::Input(format!("axis {axis} of the operator {cause}")))
    }

    /// Makes the operator, with the values that its coefficients have now, which are checked.
    #[track_caller]
    pub fn build(self) -> Result<Elliptic<T>> {
        check_grid(&self.grid)?;
        self.error.clone().map_or(Ok(()), Err)?;
        let axes = (0..D).map(|axis| self.axis(axis)).collect::<Result<_>>()?;
        let Self { grid, diffusion: (k, cells), reaction: (c, reaction), .. } = self;
        if grid.partition.faces.contains(&true) {
            return Err(Error::Input("the operator needs a grid of cells, not of faces".into()));
        }
        require(&grid, k, &cells, is_positive, "k must be positive and finite")?;
        let is_allowed = |c| is_positive(c) || c == 0.0;
        require(&grid, c, &reaction, is_allowed, "c must be finite and not negative")?;
        let geometry = Geometry { layout: grid.0, axes, diffusion: k, reaction: c };
        let stencil = match (&cells, &reaction) {
            (None, None) => Stencil::constant(&geometry)?,
            _ => Stencil::Stored(Stored::constant(&geometry)?),
        };
        let is_fixed = cells.is_none() && reaction.is_none();
        let operator = Elliptic(Rc::new(Parts {
            scales: is_fixed.then(|| stencil.scale_range(&geometry.layout)).transpose()?,
            walls: walls(&geometry, Beyond::Nowhere),
            stencil: stencil.into(),
            volumes: geometry.volumes()?,
            diffusion: cells.map(|cells| Diffusion::new(&geometry, cells)).transpose()?,
            reaction,
            geometry,
        }));
        operator.update();
        operator.0.geometry.layout.runtime.check().map(|()| operator)
    }
}

fn is_positive(value: f64) -> bool {
    value > 0.0 && value.is_finite()
}

/// Refuses a coefficient whose smallest or largest value is not allowed.
#[track_caller]
fn require<T: Float>(
    layout: &Layout,
    constant: f64,
    varying: &Option<Expr<T>>,
    is_allowed: fn(f64) -> bool,
    rule: &str,
) -> Result<()> {
    let mut extremes = [T::of(constant); 2];
    if let Some(varying) = varying {
        let mut values = layout.scratch();
        values.set(varying.clone());
        let (least, most) = (min(&values), max(&values));
        drop(values);
        extremes = [least.get()?, most.get()?];
    }
    match extremes.into_iter().find(|value| !is_allowed(value.to_f64())) {
        None => Ok(()),
        Some(value) => {
            let place = if varying.is_some() { " in a cell" } else { "" };
            Err(Error::Input(format!("the operator's {rule}, and is {}{place}", value.to_f64())))
        }
    }
}

/// Boundaries that wrap around the periodic axes, and lead `elsewhere` on the others.
fn walls(geometry: &Geometry, elsewhere: Beyond) -> Rc<Boundaries> {
    let mut walls = Boundaries::default();
    for (axis, &internal) in geometry.axes.iter().zip(geometry.layout.partition.axes()) {
        let beyond = if axis.is_periodic() { Beyond::Wrap } else { elsewhere };
        walls.sides[internal].iter_mut().for_each(|side| side.beyond = beyond);
        if beyond != Beyond::Nowhere {
            walls.id = fresh_id();
        }
    }
    Rc::new(walls)
}

impl<T: Float> Diffusion<T> {
    fn new(geometry: &Geometry, cells: Expr<T>) -> Result<Self> {
        let faces = geometry.axes.iter().enumerate().map(|(number, axis)| {
            let shares: Vec<_> = axis.shares().into_iter().map(T::of).collect();
            Ok((geometry.conductances(number)?, geometry.layout.world().table(&shares)?))
        });
        Ok(Self {
            cells,
            walls: walls(geometry, Beyond::Mirror),
            faces: faces.collect::<Result<_>>()?,
        })
    }
}

impl<T: Float> Elliptic<T> {
    /// Starts to describe an operator on the cells of `grid`.
    pub fn on<const D: usize>(grid: &Grid<D>) -> EllipticBuilder<T, D> {
        EllipticBuilder {
            grid: grid.clone(),
            spacing: [1.0; D],
            widths: [const { None }; D],
            walls: [[Wall::Dirichlet; 2]; D],
            diffusion: (1.0, None),
            reaction: (0.0, None),
            error: None,
        }
    }

    /// Reads the varying coefficients again. This can stand in a loop. Their values are not checked
    /// again.
    #[track_caller]
    pub fn update(&self) {
        let Parts { geometry, stencil, volumes, diffusion, reaction, .. } = &*self.0;
        let Stencil::Stored(stored) = &mut *stencil.borrow_mut() else { return };
        if let Some(Diffusion { cells, walls, faces }) = diffusion {
            let mut k = geometry.layout.scratch();
            k.set(cells.clone());
            let fields = (0_u32..).zip(&mut stored.conductances);
            for ((axis, conductance), (factors, shares)) in fields.zip(faces) {
                let (mut mean, inputs) =
                    (conductance.scratch_like(), (Within(&k, walls, 1), axis, shares));
                launch_in!(faces.len(), Harmonic2 | Harmonic3, &mut mean, inputs);
                factors.write(conductance);
                *conductance *= &mean;
            }
        }
        if let Some((mass, c)) = stored.mass.as_mut().zip(reaction.clone()) {
            volumes.write(mass);
            *mass *= c;
        }
    }

    /// Multiplies each value by its cell's volume over the mean volume. That turns the f of
    /// −∇·(k ∇u) + c u = f into the right-hand side. For equal cells it does nothing.
    #[track_caller]
    pub fn weigh(&self, f: &mut Field<T>) {
        if self.accepts(f) && !self.0.geometry.is_uniform() {
            let mut volumes = f.scratch_like();
            self.0.volumes.write(&mut volumes);
            *f *= &volumes;
        }
    }

    /// Adds to the right-hand side `b` what makes the solution take `values` in place of 0 on one
    /// Dirichlet side: a constant, a scalar, or what a kernel writes. Call it after `weigh`.
    ///
    /// For a flux through a Neumann wall, add flux / width to f on `grid.face(axis, side)` instead.
    #[track_caller]
    pub fn lift(&self, b: &mut Field<T>, axis: usize, side: Side, values: Boundary<T>) {
        let Geometry { layout, axes, .. } = &self.0.geometry;
        let wall = axes.get(axis).map(|axis| axis.walls[side as usize]);
        if let Some(wall @ (Wall::Neumann | Wall::Periodic)) = wall {
            let cause = format!("this side of axis {axis} is {wall:?}, so it takes no values");
            return layout.runtime.fail(Error::statement(Location::caller(), cause));
        }
        let (mut zeros, mut flux) = (layout.scratch(), layout.scratch());
        zeros.set_boundary(axis, side, values);
        self.0.stencil.borrow().apply(&mut flux, &zeros, &zeros.boundaries);
        *b -= &flux;
    }

    /// Whether a field lives on the operator's grid. If not, the statement fails.
    #[track_caller]
    pub(super) fn accepts(&self, field: &Field<T>) -> bool {
        lives_on(field, &self.0.geometry.layout, "the operator's grid")
    }
}

impl<T: Float> Operator<T> for Elliptic<T> {
    fn row_layout(&self) -> Option<&Layout> {
        Some(&self.0.geometry.layout)
    }

    fn apply(&self, y: &mut Field<T>, x: &Field<T>) {
        if self.accepts(y) && self.accepts(x) {
            self.0.stencil.borrow().apply(y, x, &self.0.walls);
        }
    }

    fn row_scales(&self) -> Option<RowScales<'_, T>> {
        Some(RowScales::new(self.0.scales, |inverse| {
            if self.accepts(inverse) {
                self.0.stencil.borrow().write_scale(inverse);
            }
        }))
    }

    fn maps_constants_to_zero(&self) -> Option<bool> {
        let Parts { geometry, reaction, .. } = &*self.0;
        let mut walls = geometry.axes.iter().flat_map(|axis| axis.walls);
        match walls.all(|wall| matches!(wall, Wall::Neumann | Wall::Periodic)) {
            true => reaction.is_none().then_some(geometry.reaction == 0.0),
            false => Some(false),
        }
    }
}
