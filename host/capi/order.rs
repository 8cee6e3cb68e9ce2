//! The order in which C gave the values of a matrix, so that new ones can come in the same.

use std::cell::OnceCell;
use std::panic::Location;
use std::rc::Rc;

use crate::api::maps::link;
use crate::backend::comm::Call;
use crate::numerics::sparse::Supply;
use crate::{Error, Layout, Matrix, Result};

pub(super) struct Order {
    places: Form,
    /// The number of this rank's values.
    pub count: usize,
    supply: OnceCell<Rc<Supply>>,
}

enum Form {
    /// The columns are kept only if they differ from the matrix's own, which ascend in each row.
    Rows {
        starts: Vec<u64>,
        columns: Option<Vec<u64>>,
    },
    Bands(Vec<i64>),
}

impl Order {
    /// For valid compressed rows, which count from `base`.
    pub fn of_rows<I: Copy + Into<i64>>(starts: &[I], columns: &[I], base: i32) -> Self {
        let index = |&given: &I| given.into().wrapping_sub(base.into()) as u64;
        let starts = Vec::from_iter(starts.iter().map(index));
        let mut rows = starts.windows(2).map(|row| &columns[row[0] as usize..row[1] as usize]);
        let ascend = rows.all(|row| row.is_sorted_by(|a, b| index(a) < index(b)));
        let kept = (!ascend).then(|| columns.iter().map(index).collect());
        Self {
            places: Form::Rows { starts, columns: kept },
            count: columns.len(),
            supply: OnceCell::new(),
        }
    }

    pub fn of_bands(offsets: &[i64], rows: usize) -> Self {
        Self {
            places: Form::Bands(offsets.into()),
            count: offsets.len() * rows,
            supply: OnceCell::new(),
        }
    }

    /// Refuses this rank's `values` if one is not finite and has a place in the matrix.
    pub fn require_finite(&self, layout: &Layout, values: &[f64]) -> Result<()> {
        let rows = layout.own_range();
        let has_place = |k: usize| match &self.places {
            Form::Rows { starts, .. } => (k as u64) < starts[rows.len()],
            Form::Bands(offsets) => {
                let column = (rows.start + k % rows.len())
                    .checked_add_signed(offsets[k / rows.len()] as isize);
                column.is_some_and(|column| column < layout.points())
            }
        };
        let Some(k) = (0..values.len()).find(|&k| !values[k].is_finite() && has_place(k)) else {
            return Ok(());
        };
        let (rank, value) = (layout.world().rank(), values[k]);
        Err(Error::Input(format!(
            "on rank {rank}, values[{k}], counted from 0, is not finite ({value})"
        )))
    }

    /// From a field of the ranks' values to the matrix that they made. All ranks call it together.
    pub fn supply(&self, a: &Matrix<f64>) -> Result<Rc<Supply>> {
        if let Some(supply) = self.supply.get() {
            return Ok(supply.clone());
        }
        let call = Call::new("kw_solver_set_values", Location::caller());
        let values = a.layout().world().cut_by_rank(call, self.count as u64, 0)?;
        let (first, rows, all) =
            (values.own_rows().start, a.layout().own_rows(), a.layout().points() as u64);
        let places = &self.places;
        let supply = a.supply_from(&values, |row, own_columns, terms| {
            let (i, term) = (row - rows.start, |(column, value)| [column, link(first + value, 0)]);
            match places {
                Form::Rows { starts, columns } => {
                    let values = starts[i as usize]..starts[i as usize + 1];
                    match columns {
                        None => terms.extend(own_columns.zip(values).map(term)),
                        Some(columns) => {
                            terms.extend(values.map(|k| term((columns[k as usize], k))))
                        }
                    }
                }
                Form::Bands(offsets) => {
                    terms.extend((0..).zip(offsets).filter_map(|(band, &offset)| {
                        let column =
                            row.checked_add_signed(offset).filter(|&column| column < all)?;
                        Some(term((column, band * (rows.end - rows.start) + i)))
                    }))
                }
            }
        })?;
        Ok(self.supply.get_or_init(|| Rc::new(supply)).clone())
    }
}
