//! The right-hand side of the equations.

use kernweave::{Field, Grid, Result, launch};

use super::kernels::{Gain, State, ThroughFace};

/// Gives what writes the rates of change of a state, from fluxes that it keeps on the faces.
pub fn rates(grid: &Grid<3>, dx: f64) -> Result<impl FnMut(&mut Field<State>, &Field<State>)> {
    let faces = |axis| grid.faces(axis).zeros::<State>();
    let (mut fx, mut fy, mut fz) = (faces(0)?, faces(1)?, faces(2)?);
    Ok(move |rate: &mut Field<State>, q: &Field<State>| {
        launch(ThroughFace::<0>, &mut fx, q);
        launch(ThroughFace::<1>, &mut fy, q);
        launch(ThroughFace::<2>, &mut fz, q);
        launch(Gain, rate.each_mut(), (fx.each(), fy.each(), fz.each(), 1.0 / dx));
    })
}
