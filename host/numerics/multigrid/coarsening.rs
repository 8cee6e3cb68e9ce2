//! A grid and the next coarser one, and the transfers between them.

use std::panic::Location;
use std::rc::Rc;

use kernweave_device::Float;

use super::axis::{Axis, ByAxis, Joins, Wall};
use crate::api::field::Within;
use crate::engine::plan::Boundaries;
use crate::{Error, Field, Grid, Layout, Result, World};

/// The most cells along an axis, which tables count in 32 bits.
const MOST_CELLS: usize = 1 << 28;

/// A weighted sum over the fine points of each coarse point.
pub(super) struct Restriction<T> {
    children: ByAxis<[u32; 2]>,
    weights: ByAxis<[T; 2]>,
}

/// A coarse point's first and last fine point along one axis, and their weights.
pub(super) type Taps = ([u32; 2], [f64; 2]);

/// The taps that add up the cells which are joined.
pub(super) fn sums(joins: &Joins) -> Vec<Taps> {
    let taps = |pair: &[u32]| ([pair[0], pair[1] - 1], [1.0, f64::from(pair[1] - pair[0] - 1)]);
    joins.windows(2).map(taps).collect()
}

impl<T: Float> Restriction<T> {
    #[track_caller]
    pub fn new(world: &World, axes: impl Iterator<Item = Vec<Taps>> + Clone) -> Result<Self> {
        let children = axes.clone().map(|taps| taps.iter().map(|tap| tap.0).collect());
        let weights = axes.map(|taps| taps.iter().map(|tap| tap.1.map(T::of)).collect());
        Ok(Self { children: ByAxis::new(world, children)?, weights: ByAxis::new(world, weights)? })
    }

    #[track_caller]
    pub fn apply(&self, coarse: &mut Field<T>, fine: Within<T>) {
        let (Self { children, weights }, dims) = (self, coarse.layout().partition.dims);
        let inputs = (fine, &children.table, &weights.table, children.starts);
        launch_in!(dims, Restrict2 | Restrict3, coarse, inputs);
    }
}

/// What joins a level to the next coarser one.
pub(super) struct Link<T> {
    /// The coarse grid, cut where the fine one is.
    pub coarse: Layout,
    /// 1 if a cut runs through a coarse cell, so that transfers need a halo, and otherwise 0.
    pub reach: usize,
    pub restriction: Restriction<T>,
    parents: ByAxis<u32>,
}

impl<T: Float> Link<T> {
    #[track_caller]
    pub fn new(fine: &Layout, joins: &[Joins], taps: fn(&Joins) -> Vec<Taps>) -> Result<Self> {
        let (world, partition) = (fine.world(), &fine.partition);
        let parent = |joins: &Joins, cell: u32| joins.partition_point(|&first| first <= cell) - 1;
        let coarse = partition.coarsened(|axis, cut| {
            let place = partition.axes().iter().position(|&used| used == axis);
            place.map_or(cut, |place| parent(&joins[place], cut as u32) as i64)
        });
        let splits_a_cell = partition.axes().iter().zip(joins).any(|(&axis, joins)| {
            partition.cuts[axis].iter().any(|&cut| joins.binary_search(&(cut as u32)).is_err())
        });
        let parents = joins.iter().map(|joins| {
            (0..joins[joins.len() - 1]).map(|cell| parent(joins, cell) as u32).collect()
        });
        Ok(Self {
            coarse: Layout::new(&fine.runtime, coarse),
            reach: splits_a_cell.into(),
            restriction: Restriction::new(&world, joins.iter().map(taps))?,
            parents: ByAxis::new(&world, parents)?,
        })
    }

    #[track_caller]
    pub fn prolong(&self, fine: &mut Field<T>, coarse: &Field<T>, walls: &Rc<Boundaries>) {
        let inputs = (Within(coarse, walls, self.reach), &self.parents.table, self.parents.starts);
        launch_in!(self.coarse.partition.dims, Prolong2 | Prolong3, fine, inputs);
    }
}

/// Refuses a grid that the transfers cannot serve.
pub(super) fn check_grid<const D: usize>(grid: &Grid<D>) -> Result<()> {
    const { assert!(D == 2 || D == 3, "the grid must have 2 or 3 dimensions") };
    match grid.shape().into_iter().find(|&cells| cells > MOST_CELLS) {
        None => Ok(()),
        Some(cells) => {
            Err(Error::Input(format!("an axis has at most {MOST_CELLS} cells here, not {cells}")))
        }
    }
}

/// Whether a field lives on `layout`. If not, the statement fails.
#[track_caller]
pub(super) fn lives_on<T: Float>(field: &Field<T>, layout: &Layout, role: &str) -> bool {
    let fits = field.layout() == layout;
    if !fits {
        let (label, shape) = (field.cell().label(), layout.partition.shape());
        let cause = format!("{label} does not live on {role}, which has shape {shape:?}");
        let error = Error::statement(Location::caller(), cause);
        [field.runtime(), &layout.runtime].iter().for_each(|world| world.fail(error.clone()));
    }
    fits
}

/// A grid of two or three dimensions and one of half its resolution.
///
/// Coarse cell `i` holds the fine cells `2i` and `2i + 1` along each axis; the last holds one alone
/// if their number is odd. The two grids are cut at matching places, so your own kernels can read
/// one from the other through an [`Across`](kernweave_device::Across).
pub struct Coarsening<T, const D: usize> {
    fine: Grid<D>,
    coarse: Grid<D>,
    link: Link<T>,
}

impl<T: Float, const D: usize> Coarsening<T, D> {
    /// Halves `fine` along each axis.
    #[track_caller]
    pub fn new(fine: &Grid<D>) -> Result<Self> {
        check_grid(fine)?;
        let pairs = |cells| Axis::new(vec![1.0; cells], [Wall::Neumann; 2]).joins(2.0);
        let means = |joins: &Joins| {
            sums(joins).into_iter().map(|(children, _)| (children, [0.5; 2])).collect()
        };
        let link = Link::new(fine, &fine.shape().map(pairs), means)?;
        Ok(Self { fine: fine.clone(), coarse: Grid(link.coarse.clone()), link })
    }

    /// The coarse grid.
    pub fn coarse(&self) -> &Grid<D> {
        &self.coarse
    }

    /// Sets each coarse cell to the mean of its fine cells.
    #[track_caller]
    pub fn restrict(&self, coarse: &mut Field<T>, fine: &Field<T>) {
        if self.joins(coarse, fine) {
            self.link.restriction.apply(coarse, Within(fine, &fine.boundaries, self.link.reach));
        }
    }

    /// Sets each fine cell to the value of its coarse cell.
    #[track_caller]
    pub fn prolong(&self, fine: &mut Field<T>, coarse: &Field<T>) {
        if self.joins(coarse, fine) {
            self.link.prolong(fine, coarse, &coarse.boundaries);
        }
    }

    #[track_caller]
    fn joins(&self, coarse: &Field<T>, fine: &Field<T>) -> bool {
        lives_on(coarse, &self.coarse, "the coarse grid")
            && lives_on(fine, &self.fine, "the fine grid")
    }
}
