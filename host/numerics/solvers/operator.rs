//! What a solver needs of a matrix or a preconditioner.

use super::RowScales;
use crate::api::field::Lend;
use crate::{Field, Float, Layout, Matrix, Scalar};

/// A linear map, given by the statements that apply it. Any closure `|y, x| …` is one.
///
/// It is the same map throughout a solve, which calls it only a few times and replays what it
/// records.
pub trait Operator<T> {
    /// Records `y = A x`.
    #[track_caller]
    fn apply(&self, y: &mut Field<T>, x: &Field<T>);

    /// That of `y`, if it knows. A solver refuses an operator on another layout than its own.
    fn row_layout(&self) -> Option<&Layout> {
        None
    }

    /// Whether each point of `y` needs only the same point of `x`, so that applying it takes no
    /// pass of its own. This changes the speed of a solve, and not its result.
    fn is_pointwise(&self) -> bool {
        false
    }

    /// A number that stands for the statements of [`apply`](Self::apply): it differs whenever
    /// they do, also between two operators of this type. A solver that has seen it need not call
    /// `apply` again, which pays for an operator of many statements.
    fn revision(&self) -> Option<u64> {
        None
    }

    /// The scales of its rows, if it knows them.
    fn row_scales(&self) -> Option<RowScales<'_, T>> {
        None
    }

    /// For a preconditioner, the scales of the system that it inverts. A solver takes them if that
    /// system has none of its own, as a closure has not.
    fn inverted_row_scales(&self) -> Option<RowScales<'_, T>> {
        None
    }

    /// Whether A·1 = 0 up to rounding, if it knows. A solver checks its setting for the null space
    /// against this.
    ///
    /// It refuses the setting if this is false, and names it in the hint of a failed solve if it is
    /// true. The setting costs CG nothing in an iteration, and other methods one more pass for each
    /// product.
    fn maps_constants_to_zero(&self) -> Option<bool> {
        None
    }

    /// Records the same as a condition, if only the devices can tell.
    fn test_constants(&self) -> Option<Scalar<u32>> {
        None
    }
}

impl<T: Float> Operator<T> for Matrix<T> {
    fn row_layout(&self) -> Option<&Layout> {
        Some(self.layout())
    }

    fn apply(&self, y: &mut Field<T>, x: &Field<T>) {
        Matrix::apply(self, y, x);
    }

    fn row_scales(&self) -> Option<RowScales<'_, T>> {
        Some(RowScales::of_matrix(self))
    }

    fn maps_constants_to_zero(&self) -> Option<bool> {
        self.is_balanced()
    }

    fn test_constants(&self) -> Option<Scalar<u32>> {
        self.is_balanced().is_none().then(|| self.balance())
    }
}

impl<T, F: Fn(&mut Field<T>, &Field<T>)> Operator<T> for F {
    fn apply(&self, y: &mut Field<T>, x: &Field<T>) {
        self(y, x);
    }
}

/// A closed loop cannot capture one, since the compiler cannot look into it.
impl<'a, T> Lend<'a> for &(dyn Operator<T> + '_) {
    type Lent = Self;

    fn lend(&'a mut self) -> Self {
        *self
    }
}
