//! The vectors that a matrix maps to nearly 0, which the coarse levels must be able to represent.

use std::rc::Rc;

use crate::engine::store::Partition;
use crate::gpu_kernels::amg::{self, MODES, RigidMotions, Shifts, Widen};
use crate::numerics::sparse::compressed::Skeleton;
use crate::{Error, Field, Float, Layout, Result, launch, sum};

/// Those of one level. A level with one unknown a node and the constants alone has none.
pub(super) struct Modes {
    /// From each row to its node.
    pub nodes: Rc<Skeleton>,
    /// How many of each row's values are in use.
    pub count: usize,
    pub values: Field<amg::Modes>,
}

pub(crate) fn check_vectors(count: usize) -> Result<()> {
    let cause = || format!("AMG takes at most {MODES} near-null vectors, not {count}");
    (count <= MODES).then_some(()).ok_or_else(|| Error::Input(cause()))
}

impl Modes {
    #[track_caller]
    pub fn of_vectors<T: Float>(
        rows: &Layout,
        block: usize,
        vectors: &[&Field<T>],
    ) -> Result<Option<Self>> {
        let count = if vectors.is_empty() { block } else { vectors.len() };
        check_vectors(count)?;
        if block == 0 || !rows.points().is_multiple_of(block) {
            let cause =
                format!("{} rows do not make whole blocks of {block} unknowns", rows.points());
            return Err(Error::Input(cause));
        } else if vectors.iter().any(|vector| vector.layout() != rows) {
            return Err(Error::Input("a near-null vector is not on the matrix's layout".into()));
        } else if block == 1 && vectors.is_empty() {
            return Ok(None);
        }
        let mut values = rows.zeros()?;
        if vectors.is_empty() {
            launch(Shifts, &mut values, block as u32);
        }
        for (mode, &vector) in vectors.iter().enumerate() {
            launch::<_, T>(Widen, values.component_mut(mode), vector);
        }
        Self::checked(rows, block, count, values, "a near-null vector")
    }

    #[track_caller]
    pub fn of_coordinates(rows: &Layout, coordinates: &Field<[f64; 3]>) -> Result<Option<Self>> {
        let nodes = coordinates.layout();
        let Some(dims) = (2..=3)
            .find(|dims| dims * nodes.points() == rows.points() && nodes.partition.dims == 1)
        else {
            return Err(Error::Input(format!(
                "there are coordinates for {} nodes, and the matrix has {} rows, not 2 or 3 for each",
                nodes.points(),
                rows.points()
            )));
        };
        let centre = sum(coordinates).get()?.map(|sum| sum / nodes.points() as f64);
        let (to_nodes, mut values) =
            (Skeleton::of_blocks(rows, dims, nodes)?.to_map()?, rows.zeros()?);
        launch(RigidMotions, &mut values, (to_nodes.of(coordinates), centre, dims as u32));
        Self::checked(rows, dims, 3 * (dims - 1), values, "a coordinate")
    }

    #[track_caller]
    fn checked(
        rows: &Layout,
        block: usize,
        count: usize,
        values: Field<amg::Modes>,
        what: &str,
    ) -> Result<Option<Self>> {
        if !sum(&values).get()?.iter().all(|sum| sum.is_finite()) {
            return Err(Error::Input(format!("{what} is not finite")));
        }
        let ends = (0..rows.partition.shards()).map(|shard| rows.partition.range_of(shard));
        let counts =
            ends.map(|own| own.end.div_ceil(block as u64) - own.start.div_ceil(block as u64));
        let nodes = Layout::new(&rows.runtime, Partition::of_counts(counts));
        Ok(Some(Self { nodes: Skeleton::of_blocks(rows, block, &nodes)?, count, values }))
    }
}
