//! A second-order operator on one level: a conductance on each face, and a mass in each cell.

use std::array::from_fn;
use std::panic::Location;
use std::rc::Rc;

use kernweave_device::Float;

use super::axis::{Axis, ByAxis};
use crate::api::field::Within;
use crate::engine::plan::Boundaries;
use crate::gpu_kernels::multigrid::{self as kernels, Conductances};
use crate::numerics::solvers::ScaleRange;
use crate::{Field, Layout, Result, launch, max, min};

/// A field that plans and messages call by its level's shape.
#[track_caller]
pub(super) fn zeros<T: Float>(layout: &Layout) -> Result<Field<T>> {
    let name = format!("a multigrid field {:?}", layout.partition.shape());
    layout.scratch().named(&name).allocated(Location::caller())
}

/// What an operator is apart from its fields.
#[derive(Clone)]
pub(super) struct Geometry {
    pub layout: Layout,
    pub axes: Vec<Axis>,
    /// The constant coefficients, or 1 where they vary.
    pub diffusion: f64,
    pub reaction: f64,
}

impl Geometry {
    pub fn is_uniform(&self) -> bool {
        self.axes.iter().all(Axis::is_uniform)
    }

    /// The last position along each axis.
    pub fn last(&self) -> [i64; 3] {
        from_fn(|axis| self.axes.get(axis).map_or(0, |axis| axis.cells() as i64 - 1))
    }

    /// The factors of the cells' volumes.
    #[track_caller]
    pub fn volumes<T: Float>(&self) -> Result<Factors<T>> {
        Factors::new(&self.layout, self.axes.iter().map(Axis::sizes))
    }

    /// The factors of the conductances of the faces across one axis.
    #[track_caller]
    pub fn conductances<T: Float>(&self, across: usize) -> Result<Factors<T>> {
        let factors = |(number, axis): (usize, &Axis)| match number == across {
            true => {
                (0..=axis.cells()).map(|face| self.diffusion * axis.conductance(face)).collect()
            }
            false => axis.sizes(),
        };
        Factors::new(&self.layout, self.axes.iter().enumerate().map(factors))
    }
}

/// Values that are a product of one factor from each axis.
pub(super) struct Factors<T>(ByAxis<T>);

impl<T: Float> Factors<T> {
    #[track_caller]
    fn new(layout: &Layout, axes: impl Iterator<Item = Vec<f64>>) -> Result<Self> {
        let axes = axes.map(|factors| factors.into_iter().map(T::of).collect());
        ByAxis::new(&layout.world(), axes).map(Self)
    }

    #[track_caller]
    pub fn write(&self, field: &mut Field<T>) {
        let dims = field.layout().partition.dims;
        launch_in!(dims, Product2 | Product3, field, (&self.0.table, self.0.starts));
    }
}

/// Equal cells and constant coefficients, which cost no memory traffic.
pub(super) struct Uniform<T> {
    pub conductances: Conductances<T>,
    pub mass: T,
    pub last: [i64; 3],
    /// No eigenvalue is larger. For a single cell it is the eigenvalue.
    pub bound: f64,
}

impl<T: Float> Uniform<T> {
    pub fn new(geometry: &Geometry) -> Self {
        let size = |axis: &Axis| axis.sizes()[0];
        let volume: f64 = geometry.axes.iter().map(size).product();
        let mass = geometry.reaction * volume;
        let (mut conductances, mut bound) = ([[T::ZERO; 3]; 3], mass);
        for (axis, conductances) in geometry.axes.iter().zip(&mut conductances) {
            let area = geometry.diffusion * volume / size(axis);
            let faces = [0, 1, axis.cells()].map(|face| area * axis.conductance(face));
            bound += if axis.cells() == 1 { faces[0] + faces[2] } else { 4.0 * faces[1] };
            *conductances = faces.map(T::of);
        }
        Self { conductances, mass: T::of(mass), last: geometry.last(), bound }
    }
}

/// Coefficients in fields.
pub(super) struct Stored<T> {
    /// For each axis, on the faces across it.
    pub conductances: Vec<Field<T>>,
    pub mass: Option<Field<T>>,
}

impl<T: Float> Stored<T> {
    #[track_caller]
    pub fn zeros(layout: &Layout, has_mass: bool) -> Result<Self> {
        let faces = (0..layout.partition.dims).map(|axis| zeros(&layout.faces_across(axis)));
        let mass = has_mass.then(|| zeros(layout)).transpose()?;
        Ok(Self { conductances: faces.collect::<Result<_>>()?, mass })
    }

    /// Constant coefficients on cells of different sizes.
    #[track_caller]
    pub fn constant(geometry: &Geometry) -> Result<Self> {
        let mut stored = Self::zeros(&geometry.layout, geometry.reaction != 0.0)?;
        for (axis, field) in stored.conductances.iter_mut().enumerate() {
            geometry.conductances(axis)?.write(field);
        }
        if let Some(mass) = &mut stored.mass {
            geometry.volumes()?.write(mass);
            *mass *= geometry.reaction;
        }
        Ok(stored)
    }

    pub fn fields(&self) -> impl Iterator<Item = &Field<T>> {
        self.conductances.iter().chain(&self.mass)
    }

    pub fn fields_mut(&mut self) -> impl Iterator<Item = &mut Field<T>> {
        self.conductances.iter_mut().chain(&mut self.mass)
    }

    /// The inverse of a bound on each row's sum of magnitudes, which for a single cell is exact.
    #[track_caller]
    pub fn write_scale(&self, scale: &mut Field<T>) {
        match &self.conductances[..] {
            [a, b] => launch(kernels::Total2, &mut *scale, (a, b)),
            c => launch(kernels::Total3, &mut *scale, (&c[0], &c[1], &c[2])),
        }
        if scale.layout().points() > 1 {
            *scale *= 2.0;
        }
        if let Some(mass) = &self.mass {
            *scale += mass;
        }
        launch(kernels::Invert, (), scale);
    }
}

pub(super) enum Stencil<T> {
    Uniform(Uniform<T>),
    Stored(Stored<T>),
}

impl<T: Float> Stencil<T> {
    #[track_caller]
    pub fn constant(geometry: &Geometry) -> Result<Self> {
        Ok(match geometry.is_uniform() {
            true => Self::Uniform(Uniform::new(geometry)),
            false => Self::Stored(Stored::constant(geometry)?),
        })
    }

    /// The inverse of a bound on each row's sum of magnitudes.
    #[track_caller]
    pub fn write_scale(&self, scale: &mut Field<T>) {
        match self {
            Self::Uniform(uniform) => scale.set(uniform.bound.recip()),
            Self::Stored(stored) => stored.write_scale(scale),
        }
    }

    /// The range of those bounds.
    #[track_caller]
    pub fn scale_range(&self, layout: &Layout) -> Result<ScaleRange> {
        if let &Self::Uniform(Uniform { bound, .. }) = self {
            return Ok(ScaleRange { least: bound, most: bound });
        }
        let mut inverse = layout.scratch();
        self.write_scale(&mut inverse);
        let least = 1.0 / max(&inverse);
        let most = 1.0 / min(&inverse);
        drop(inverse);
        Ok(ScaleRange { least: least.get()?.to_f64(), most: most.get()?.to_f64() })
    }

    /// Records `y = A x`, where `walls` gives the values beyond the grid.
    #[track_caller]
    pub fn apply(&self, y: &mut Field<T>, x: &Field<T>, walls: &Rc<Boundaries>) {
        let (near, dims) = (Within(x, walls, 1), x.layout().partition.dims);
        match self {
            &Self::Uniform(Uniform { conductances, mass, last, .. }) => {
                launch_in!(dims, Uniform2 | Uniform3, y, (near, conductances, mass, last));
            }
            Self::Stored(Stored { conductances, mass }) => {
                match &conductances[..] {
                    [a, b] => launch(kernels::Varying2, &mut *y, (near, a, b)),
                    c => launch(kernels::Varying3, &mut *y, (near, &c[0], &c[1], &c[2])),
                }
                if let Some(mass) = mass {
                    *y += mass * x;
                }
            }
        }
    }
}
