//! What must be known of a matrix before it is coarsened.

use crate::gpu_kernels::amg::{Noise, SurveyDiagonal};
use crate::{Error, Field, Float, Matrix, Result, dot, launch};

/// Of x·Ay − y·Ax for random x and y, in rows of size 1, over the root of their number. One pair in
/// a thousand meets it by chance, so three must.
const MOST_ASYMMETRY: f64 = 1e-4;

/// Whether the matrix is symmetric up to rounding, given the inverses of its rows' norms. It refuses
/// one that smoothing cannot serve.
#[track_caller]
pub(super) fn is_symmetric<T: Float>(a: &Matrix<T>, inverse: &Field<T>) -> Result<bool> {
    let (layout, world) = (a.layout(), a.layout().world());
    let mut firsts = [0; 4].map(|first| world.scalar(first));
    let [not_finite, lacking, negative, positive] = &mut firsts;
    launch::<_, T>(SurveyDiagonal, (not_finite, lacking, negative, positive), a);
    let mut probes = [2, 3, 5].map(|seed| {
        let mut x = layout.scratch();
        launch::<_, T>(Noise, &mut x, (inverse, seed));
        (x, layout.scratch())
    });
    probes.iter_mut().for_each(|(x, product)| a.apply(product, x));
    let asymmetries = [[0, 1], [1, 2], [2, 0]].map(|pair| {
        let [(x, ax), (y, ay)] = pair.map(|probe| &probes[probe]);
        dot(x, ay) - dot(y, ax)
    });
    drop(probes);
    let (most, mut is_symmetric) = (MOST_ASYMMETRY * (layout.points() as f64).sqrt(), true);
    for asymmetry in asymmetries {
        is_symmetric &= asymmetry.get()?.to_f64().abs() <= most;
    }

    let [not_finite, lacking, negative, positive] = firsts.map(|first| first.get());
    let cause = match [not_finite?, lacking?, negative?, positive?] {
        [row, ..] if row < u64::MAX => format!("row {row} is not finite, or its sum overflows"),
        [_, row, ..] if row < u64::MAX => {
            format!("row {row} has no entry on the diagonal, as in a saddle point")
        }
        [.., negative, positive] if is_symmetric && negative.max(positive) < u64::MAX => format!(
            "it is indefinite: the diagonal is negative in row {negative} and positive in row {positive}"
        ),
        _ => return Ok(is_symmetric),
    };
    Err(Error::Input(format!(
        "AMG does not suit this matrix, since {cause} (counted from 0); try GMRES with block Jacobi"
    )))
}
