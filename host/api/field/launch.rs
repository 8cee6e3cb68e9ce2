//! Records kernels as a pass, once what the types cannot show has been checked.

use std::panic::Location;
use std::rc::Rc;

use kernweave_device::abi::Role;

use super::bind::{Binds, Signature};
use super::{Bound, Expr, Field, Part};
use crate::engine::plan::{
    Access, Apply, AxisMap, Beyond, Domain, Halo, Mapped, Operand, Pass, Reach, Statement,
    Transfer, writes,
};
use crate::engine::store::{FieldCell, Partition, Tenure};
use crate::error::{Error, Site};

/// Runs a kernel on every point.
///
/// `outputs` take what the kernel returns, and `inputs` are its arguments without any `Index`. Each
/// is `()`, one value or a tuple. The points are those of the first field that is written, or else
/// of the first that is read. A kernel that touches no field runs once, on scalars.
#[track_caller]
pub fn launch<K: Signature<G>, G>(
    kernel: K,
    outputs: impl Binds<K::Gives>,
    inputs: impl Binds<K::Takes>,
) {
    let mut bound = Bound::default();
    let call = bound.apply(kernel, outputs, inputs);
    bound.record(vec![call], None, Location::caller());
}

impl Part {
    /// Like [`launch`], on these points alone. The others keep their values.
    #[track_caller]
    pub fn launch<K: Signature<G>, G>(
        &self,
        kernel: K,
        outputs: impl Binds<K::Gives>,
        inputs: impl Binds<K::Takes>,
    ) {
        let mut bound = Bound::in_world(&self.layout.runtime);
        let call = bound.apply(kernel, outputs, inputs);
        bound.record(vec![call], Some(self.domain()), Location::caller());
    }

    /// Like [`Field::set`], on these points alone.
    #[track_caller]
    pub fn set<T: bytemuck::Pod>(&self, field: &mut Field<T>, value: impl Into<Expr<T>>) {
        value.into().assign_to(&field.handle, None, Some(self), Location::caller());
    }
}

impl<T: bytemuck::Pod> Field<T> {
    /// Takes the values of a field that is cut in any other way. Along an axis where that is shorter
    /// it is repeated.
    #[track_caller]
    pub(crate) fn recut_from(&mut self, other: &Self) {
        let maps =
            [0, 1, 2].map(|axis| AxisMap { beyond: [Beyond::Wrap; 2], ..AxisMap::same(axis) });
        let (from, to, site) = (other.cell().clone(), self.cell().clone(), Location::caller());
        self.runtime().record(Statement::Transfer(Transfer { from, to, maps, site }));
    }
}

impl Bound {
    /// Records the calls as one statement, by default on the points of their first field.
    pub(crate) fn record(self, calls: Vec<Apply>, domain: Option<Domain>, site: Site) {
        let is_given = domain.is_some();
        let domain = domain.or_else(|| default_domain(&calls));
        if let Some(cause) = domain.as_ref().filter(|_| !is_given).and_then(|it| missed(&calls, it))
        {
            return self.worlds.iter().for_each(|world| world.fail(Error::statement(site, &cause)));
        }
        self.record_pass(Pass { calls, domain, site, raw: None });
    }

    pub(crate) fn record_pass(self, mut pass: Pass) {
        match (&self.worlds[..], check(&mut pass)) {
            ([world], Ok(())) => {
                let site = pass.site;
                world.record(Statement::Pass(pass));
                for follower in self.followers {
                    world.record(Statement::Pass(Pass { site, ..follower }));
                }
            }
            ([world], Err(cause)) => world.fail(Error::statement(pass.site, cause)),
            (worlds, _) => {
                let cause = "this statement mixes values of different worlds";
                worlds.iter().for_each(|world| world.fail(Error::statement(pass.site, cause)));
            }
        }
    }
}

fn default_domain(calls: &[Apply]) -> Option<Domain> {
    let operands = calls.iter().flat_map(Apply::operands);
    let ranked = operands.filter_map(|(operand, role)| {
        let rank = match role {
            Role::Write => 0,
            Role::Update | Role::AddressMut => 1,
            Role::Across { .. } | Role::Gather | Role::Table | Role::TableMut => 3,
            _ => 2,
        };
        match operand {
            Operand::Mapped(mapped) => Some((rank, &mapped.map.points)),
            _ => Some((rank, &operand.field()?.partition)),
        }
    });
    ranked.min_by_key(|(rank, _)| *rank).map(|(_, partition)| Domain::whole(partition))
}

/// Complains of a field on faces that a pass over cells would write only in part.
fn missed(calls: &[Apply], domain: &Domain) -> Option<String> {
    let operands = calls.iter().flat_map(Apply::operands);
    let written = operands.filter(|(_, role)| matches!(role, Role::Write | Role::Update));
    let has_more = |field: &&Rc<FieldCell>| {
        (0..3).any(|axis| field.partition.faces[axis] && !domain.partition.faces[axis])
    };
    let label = written.filter_map(|(operand, _)| operand.field()).find(has_more)?.label();
    Some(format!(
        "{label} has faces that this statement would leave out; write it in a statement of its \
         own, or launch on a part of the grid"
    ))
}

/// Also widens the halos of fields that have fewer points than the pass.
fn check(pass: &mut Pass) -> Result<(), String> {
    for call in &mut pass.calls {
        let name = call.code.map_or("copy", |code| code.source.name);
        if call.code.is_some_and(|code| code.source.raw) && pass.raw.is_none() {
            return Err(format!("`{name}` is an unsafe kernel, which needs a raw launch"));
        }
        let kinds = call.code.map_or(&[][..], |code| code.0.args);
        let count = |wanted| kinds.iter().filter(|kind| kind.role == wanted).count();
        let rows = count(Role::Row) + count(Role::RowMut);
        if rows > 1 || rows == 0 && count(Role::Gather) > 0 {
            return Err(format!(
                "`{name}` needs exactly one `Row`, whose columns a `Gather` follows"
            ));
        }
        if call.operands().any(|(operand, _)| operand.width().is_some_and(|it| it.components > 1)) {
            check_components(call).map_err(|cause| format!("in `{name}`, {cause}"))?;
        }
        if rows > 0 {
            check_gathers(call).map_err(|cause| format!("in `{name}`, {cause}"))?;
        }
        for (operand, role) in call.operands_mut() {
            check_operand(operand, role, pass.domain.as_ref())
                .map_err(|cause| format!("in `{name}`, {cause}"))?;
        }
    }
    Access::excess(pass).map_or(Ok(()), Err)
}

/// Complains of components that the kernel cannot take as they are given.
fn check_components(call: &Apply) -> Result<(), String> {
    let rounds = call.rounds();
    for (operand, role, portion) in call.portions() {
        let is_pointer = matches!(role, Role::Address | Role::AddressMut);
        let is_line = matches!(role, Role::Line | Role::LineMut);
        let label = || operand.field().map_or("a scalar".into(), |field| field.label());
        if is_pointer && portion.slice.count > 1 || is_line && portion.taken > 1 {
            return Err(format!(
                "{} is stored component by component; give the kernel a `component(n)` as a pointer \
                 to numbers, and to reach the others the `component_stride()`",
                label()
            ));
        }
        let is_shared = portion.rounds() == 1 && (!writes(role) || matches!(role, Role::Reduce(_)));
        if portion.rounds() != rounds && !is_shared {
            return Err(format!(
                "the kernel runs for each of {rounds} components, and {} has {}",
                label(),
                portion.rounds()
            ));
        }
    }
    Ok(())
}

fn check_operand(operand: &mut Operand, role: Role, domain: Option<&Domain>) -> Result<(), String> {
    let Some(Domain { partition, cuboid, line }) = domain else {
        return match role {
            Role::Index { .. } | Role::Reduce(_) => {
                Err("an `Index` or a reduction needs a field, or a launch on a part of a grid"
                    .into())
            }
            _ => Ok(()),
        };
    };
    match (&*operand, role) {
        (_, Role::Index { dims } | Role::Near { dims, .. } | Role::Across { dims })
            if usize::from(dims) != partition.dims =>
        {
            let given = partition.dims;
            return Err(format!("the kernel is for {dims} dimensions and the grid has {given}"));
        }
        (Operand::Field(_), Role::Table | Role::TableMut) => return Ok(()),
        (Operand::Scalar(_), Role::Write | Role::Update) | (_, Role::TableMut) => {
            return Err(
                "all points would write the same scalar; return a `Sum`, `Max` or `Min`".into()
            );
        }
        (_, Role::Line | Role::LineMut) if line.is_none() => {
            return Err("a `Line` needs `launch_along`".into());
        }
        (_, Role::Inside { .. }) => {
            return Err("only the kernel of a `Boundary` takes an `Inside`".into());
        }
        (_, Role::Gather) => return Ok(()),
        (Operand::Mapped(_), _) if line.is_some() => {
            return Err("a kernel of whole lines takes no map and no matrix".into());
        }
        (Operand::Mapped(mapped), _) => return check_mapped(mapped, role, partition),
        _ => {}
    }
    if let Operand::Halo(halo) = operand
        && halo.boundaries.id != 0
    {
        check_ghosts(halo)?;
        check_insides(halo)?;
    }
    let Some(field) = operand.field() else { return Ok(()) };
    let overhang = match role {
        // A raw kernel gets each shard's part of a field on any layout.
        Role::Address | Role::AddressMut => Some(0),
        Role::Across { .. } => (field.partition.dims == partition.dims).then_some(0),
        // A launch along an axis has cut all its fields alike.
        _ if field.partition == *partition || line.is_some() => Some(0),
        _ => field.partition.overhang(partition, cuboid),
    };
    let (label, own, shape) = (|| field.label(), &field.partition, || partition.shape());
    match (overhang, role) {
        (Some(0), _) => Ok(()),
        (Some(more), Role::Near { .. }) => {
            if let Operand::Halo(halo) = operand {
                halo.width += more;
            }
            Ok(())
        }
        _ if own.shape() == shape() => {
            Err(format!("{} is cut differently from the others", label()))
        }
        _ => {
            Err(format!("{} has shape {:?} and the statement {:?}", label(), own.shape(), shape()))
        }
    }
}

/// Complains of a field that is not on the layout of the matrix's columns.
fn check_gathers(call: &Apply) -> Result<(), String> {
    let Some((matrix, _)) = call.matrix() else { return Ok(()) };
    let gathered = call.operands().filter(|(_, role)| *role == Role::Gather);
    let mut fields = gathered.filter_map(|(operand, _)| operand.field());
    fields.try_for_each(|field| check_layout(field, &matrix.map.targets, "the matrix's columns"))
}

fn check_layout(field: &FieldCell, wanted: &Partition, whose: &str) -> Result<(), String> {
    let (label, own) = (|| field.label(), || field.partition.shape());
    if *field.partition == *wanted {
        Ok(())
    } else if own() == wanted.shape() {
        Err(format!("{} is cut differently from {whose}", label()))
    } else {
        Err(format!("{} has shape {:?} and {whose} {:?}", label(), own(), wanted.shape()))
    }
}

fn check_mapped(mapped: &Mapped, role: Role, points: &Partition) -> Result<(), String> {
    let Mapped { map, field, reach } = mapped;
    if *map.points != *points {
        let (count, shape) = (map.points.whole().points(), points.shape());
        return Err(match role {
            Role::Row | Role::RowMut => {
                format!("a matrix of {count} rows is not on the layout of shape {shape:?}")
            }
            _ => {
                format!("a map from {count} points does not start on the layout of shape {shape:?}")
            }
        });
    }
    match *reach {
        Reach::Link => check_layout(field, &map.links, "the map's links"),
        Reach::Part(_) if map.positions == 0 => Err(
            "this map has no positions for `of_parts`; take the transpose of a map with at most 64 \
             links a point, and with fewer than 2^32 links on a shard once that count is rounded up \
             to a power of two"
                .into(),
        ),
        Reach::Part(part) if field.element.width.size / part.size != map.positions as usize && map.links.whole().points() > 0 => {
            let (label, parts) = (field.label(), field.element.width.size / part.size);
            Err(format!("{label} has {parts} parts a point, and the map needs {}", map.positions))
        }
        Reach::Target | Reach::Part(_) => check_layout(field, &map.targets, "the map's targets"),
    }
}

/// Complains of a copy of a borrowed field, if the ghosts that it shares are no longer there.
fn check_ghosts(halo: &Halo) -> Result<(), String> {
    for (place, rule) in halo.boundaries.sides.as_flattened().iter().enumerate() {
        let Some(lender) = rule.lender().filter(|lender| lender.id != halo.field.id) else {
            continue;
        };
        if lender.tenure.get() == Tenure::Returned || lender.lost_ghosts.get().as_flattened()[place]
        {
            return Err(format!(
                "{} has the ghosts of {} as its boundaries, which have been returned or replaced; \
                 give it boundaries of its own",
                halo.field.label(),
                lender.label()
            ));
        }
    }
    Ok(())
}

/// Complains of a field that a boundary reads round a periodic side which that field does not have.
/// Also widens the halo, so that a thin shard next to a wall reaches as deep as the boundary reads.
fn check_insides(halo: &mut Halo) -> Result<(), String> {
    for (operand, depth) in halo.boundaries.insides() {
        if halo.width > 0 {
            halo.width = halo.width.max(depth - 1);
        }
        let Some(other) = operand.field() else { continue };
        let (ours, theirs) = (halo.boundaries.wraps(), other.wraps.get());
        if ours.as_flattened().iter().zip(theirs.as_flattened()).any(|(ours, theirs)| ours > theirs)
        {
            return Err(format!(
                "a boundary of {} reads {}, which must be periodic on the same sides",
                halo.field.label(),
                other.label()
            ));
        }
    }
    Ok(())
}
