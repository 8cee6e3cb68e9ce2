//! The interpolation from aggregates, before and after a step of smoothing.

use super::aggregates::{Aggregates, Strong};
use super::level::Level;
use super::modes::Modes;
use crate::engine::store::Partition;
use crate::gpu_kernels::amg::{
    CoarseModes, CountModes, FactorModes, ListModes, Noise, OrthogonalRow, ScaleByColumns,
    SignNorms, SmoothRow,
};
use crate::gpu_kernels::compressed::FollowNumber;
use crate::numerics::sparse::compressed::{Compressed, Skeleton};
use crate::{Field, Float, Layout, Result, launch, norm};

/// The share of a row's strongest entry that makes another strong: on the finest level, on the others,
/// and between blocks. The first lies above the 0.4 that bilinear elements have across a diagonal
/// anisotropy.
const THRESHOLDS: [f64; 3] = [0.45, 0.25, 0.1];
/// Smoothing follows somewhat weaker entries too.
const FOR_SMOOTHING: f64 = 0.75;
/// The steps of the power method.
const STEPS: u64 = 8;

/// The interpolation that is exact for the modes and has no overlap, with the step that smooths it.
pub(super) struct Tentative<T> {
    pub interpolation: Compressed<T>,
    pub step: Compressed<T>,
    /// With these, the step divides by rows alone.
    pivots: Option<Field<T>>,
    pub coarse_modes: Option<Modes>,
}

/// The ω of a Jacobi step on a matrix with the spectral radius 1. Convection needs more care.
fn damping(is_symmetric: bool) -> f64 {
    if is_symmetric { 1.5 } else { 4.0 / 3.0 }
}

/// The skeleton with `count` columns for each aggregate, in the rows that belong to it.
#[track_caller]
fn membership(
    of_rows: &Field<u32>,
    count: usize,
    columns: &Layout,
) -> Result<std::rc::Rc<Skeleton>> {
    let mut counts = of_rows.layout().zeros()?;
    launch(CountModes, &mut counts, (of_rows, count as u32));
    Skeleton::with_starts(&counts, columns, count as u32, |fan, _, indices| {
        launch(ListModes, (), (of_rows, fan.on_links_mut(indices)));
        Ok(())
    })
}

impl<T: Float> Tentative<T> {
    /// For the constants.
    #[track_caller]
    pub fn of_constants(a: &Compressed<T>, depth: usize, is_symmetric: bool) -> Result<Self> {
        let threshold = THRESHOLDS[depth.min(1)];
        // The strong part is dominated by its diagonal, so its radius is at most 2.
        let strong =
            Strong::of(a, [FOR_SMOOTHING * threshold, threshold], damping(is_symmetric) / 2.0)?;
        let Aggregates { layout, of_nodes } = Aggregates::of(&strong)?;
        let Strong { step, pivots, .. } = strong;
        let interpolation = Compressed::ones(membership(&of_nodes, 1, &layout)?)?;
        Ok(Self { interpolation, step, pivots: Some(pivots), coarse_modes: None })
    }

    #[track_caller]
    pub fn of_modes(
        level: &Level<T>,
        a: &Compressed<T>,
        modes: &Modes,
        is_symmetric: bool,
    ) -> Result<Self> {
        let (rows, count) = (a.skeleton.rows(), modes.count);
        let aggregates =
            Aggregates::of(&Strong::of(&between_nodes(a, modes)?, [THRESHOLDS[2]; 2], 1.0)?)?;
        let mut of_rows = rows.zeros()?;
        launch(FollowNumber, &mut of_rows, modes.nodes.to_map()?.of(&aggregates.of_nodes));

        let owners = Compressed::<T>::ones(membership(&of_rows, 1, &aggregates.layout)?)?;
        let mut factors = aggregates.layout.zeros()?;
        launch(
            FactorModes,
            &mut factors,
            owners.transposed()?.skeleton.to_map()?.of(&modes.values),
        );
        let counts = aggregates.layout.partition.points().map(|points| points * count as u64);
        let coarse = Layout::new(&rows.runtime, Partition::of_counts(counts));
        let mut interpolation = Compressed::zeros(membership(&of_rows, count, &coarse)?)?;
        let (to_owners, Compressed { skeleton, values }) =
            (owners.skeleton.to_map()?, &mut interpolation);
        launch::<_, T>(
            OrthogonalRow,
            (),
            (&modes.values, to_owners.of(&factors), skeleton.fan.on_links_mut(values)),
        );
        let (nodes, mut values) =
            (Skeleton::of_blocks(&coarse, count, &aggregates.layout)?, coarse.zeros()?);
        launch(CoarseModes, &mut values, (nodes.to_map()?.of(&factors), count as u32));

        let omega = T::of(damping(is_symmetric) / radius(level)?);
        let mut step = Compressed::zeros(a.skeleton.clone())?;
        let new = a.skeleton.fan.on_links_mut(&mut step.values);
        launch::<_, T>(
            SmoothRow,
            (),
            (a.skeleton.indices(), a.entries(), &level.inverse, omega, new),
        );
        Ok(Self {
            interpolation,
            step,
            pivots: None,
            coarse_modes: Some(Modes { nodes, count, values }),
        })
    }

    /// The restriction for a matrix that is not symmetric, which is smoothed from the other side. That
    /// keeps the coarse matrix of a flow stable. It uses the step up.
    #[track_caller]
    pub fn step_from_the_right(&mut self) -> Result<()> {
        if let Some(pivots) = self.pivots.take() {
            let (links, Compressed { skeleton, values }) =
                (self.step.skeleton.to_map()?, &mut self.step);
            launch::<_, T>(
                ScaleByColumns,
                (),
                (&pivots, links.of(&pivots), skeleton.fan.on_links_mut(values)),
            );
        }
        Ok(())
    }
}

/// The matrix with the 1-norm of each block, negative off the diagonal.
#[track_caller]
fn between_nodes<T: Float>(a: &Compressed<T>, modes: &Modes) -> Result<Compressed<T>> {
    let (mut sizes, nodes) =
        (Compressed::zeros(a.skeleton.clone())?, Compressed::ones(modes.nodes.clone())?);
    sizes.values.set(a.values.abs());
    let mut norms = nodes.transposed()?.times(&sizes.times(&nodes)?)?;
    let Compressed { skeleton, values } = &mut norms;
    launch::<_, T>(SignNorms, (), (skeleton.indices(), skeleton.fan.on_links_mut(values)));
    Ok(norms)
}

/// An estimate of the spectral radius of the matrix with rows of norm 1, which is at most 1.
#[track_caller]
fn radius<T: Float>(level: &Level<T>) -> Result<f64> {
    let (layout, root) = (level.inverse.layout(), level.inverse.abs().sqrt());
    let (mut x, mut y) = (layout.zeros()?, layout.zeros()?);
    launch::<_, T>(Noise, &mut x, (&level.inverse, 4));
    let mut sizes = [T::ONE; 2].map(|size| layout.world().scalar(size));
    // With x = √D y the iteration is symmetric, and its sizes need no scale.
    layout.world().repeat(STEPS, || {
        level.a.apply(&mut y, &x);
        y *= root.clone();
        let [before, now] = &mut sizes;
        before.set(&*now);
        now.set(norm(&y));
        x.set(root.clone() * &y);
    })?;
    let ratio = sizes[1].get()?.to_f64() / sizes[0].get()?.to_f64();
    Ok(if ratio > 0.0 { (1.1 * ratio).min(1.0) } else { 1.0 })
}
