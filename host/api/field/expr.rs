//! Pointwise arithmetic on fields, and the reductions of it.

use std::marker::PhantomData;
use std::ops;
use std::panic::Location;
use std::rc::Rc;

use bytemuck::Pod;
use kernweave_device::{Float, Kernel};

use super::held::{Leaf, Value};
use super::{Bound, Field, Part, Scalar, launch};
use crate::backend::device::{Code, Width};
use crate::engine::plan::{Apply, Operand};
use crate::error::Site;
use crate::gpu_kernels::arithmetic as kernels;

/// Arithmetic on fields, scalars and constants that has not been done yet.
///
/// It does not borrow its operands, and stands for the values that they had when it was written.
/// One that is overwritten while the expression is held is copied first.
#[derive(Clone)]
#[must_use = "an expression does nothing until a statement uses it"]
pub struct Expr<T>(Node, PhantomData<T>);

#[derive(Clone)]
enum Node {
    Leaf(Rc<Leaf>),
    /// Whatever a field or a scalar holds when the expression is used.
    Current(Value),
    Constant(Operand),
    Product(Code, Vec<Node>),
    Call(Code, Vec<Node>),
}

impl Node {
    fn current(self) -> Self {
        let all = |args: Vec<Self>| args.into_iter().map(Self::current).collect();
        match self {
            Self::Leaf(leaf) => Self::Current(leaf.source.clone()),
            Self::Product(code, args) => Self::Product(code, all(args)),
            Self::Call(code, args) => Self::Call(code, all(args)),
            Self::Current(_) | Self::Constant(_) => self,
        }
    }
}

/// The calls that compute some expressions.
struct Steps {
    bound: Bound,
    calls: Vec<Apply>,
    width: Width,
}

impl Steps {
    fn new<T>() -> Self {
        Self { bound: Bound::default(), calls: Vec::new(), width: Width::of::<T>() }
    }

    fn operand(&mut self, value: &Value) -> Operand {
        self.bound.join(value.runtime());
        value.operand()
    }

    /// Adds the calls for a node, and returns where its value is: in `to` if that is given.
    fn add(&mut self, node: &Node, to: Option<Operand>) -> Operand {
        let value = match node {
            Node::Leaf(leaf) => self.operand(leaf.value()),
            Node::Current(value) => self.operand(value),
            Node::Constant(operand) => operand.clone(),
            Node::Product(code, args) | Node::Call(code, args) => {
                let args = args.iter().map(|arg| self.add(arg, None)).collect();
                let to = to.unwrap_or(Operand::Temp(self.width, self.calls.len()));
                self.calls.push(Apply { code: Some(*code), args, outputs: [to.clone()].into() });
                return to;
            }
        };
        self.calls.extend(to.clone().map(|to| Apply::copy(value.clone(), to)));
        to.unwrap_or(value)
    }
}

impl<T: Pod> Expr<T> {
    pub(super) fn constant(value: T) -> Self {
        Self(Node::Constant(Operand::constant(value)), PhantomData)
    }

    /// The same arithmetic on what the operands hold at each use.
    pub(crate) fn following(self) -> Self {
        Self(self.0.current(), PhantomData)
    }

    pub(super) fn assign_to(self, field: &Field<T>, part: Option<&Part>, site: Site) {
        let mut steps = Steps::new::<T>();
        steps.bound.join(field.runtime());
        part.inspect(|part| steps.bound.join(&part.layout.runtime));
        steps.add(&self.0, Some(Operand::Field(field.cell().clone())));
        // The statement may overwrite an operand, which this expression no longer needs.
        drop(self);
        steps.bound.record(steps.calls, part.map(Part::domain), site);
    }
}

impl<T: Float> Expr<T> {
    fn call<const N: usize>(kernel: impl Kernel<T>, args: [Self; N]) -> Self {
        Self(Node::Call(Code::of(kernel), args.map(|arg| arg.0).into()), PhantomData)
    }

    /// `self ± other`, in one call if `other` is a product.
    fn combine(self, other: Self, plain: impl Kernel<T>, with_product: impl Kernel<T>) -> Self {
        let Node::Product(_, mut args) = other.0 else { return Self::call(plain, [self, other]) };
        args.insert(0, self.0);
        Self(Node::Call(Code::of(with_product), args), PhantomData)
    }

    fn plus(self, other: Self) -> Self {
        self.combine(other, kernels::Add, kernels::AddProduct)
    }

    fn minus(self, other: Self) -> Self {
        self.combine(other, kernels::Subtract, kernels::SubtractProduct)
    }

    fn times(self, other: Self) -> Self {
        Self(Node::Product(Code::of::<_, T>(kernels::Multiply), vec![self.0, other.0]), PhantomData)
    }

    fn over(self, other: Self) -> Self {
        Self::call(kernels::Divide, [self, other])
    }

    /// The magnitude at each point.
    pub fn abs(self) -> Self {
        Self::call(kernels::Absolute, [self])
    }

    /// The square root at each point.
    pub fn sqrt(self) -> Self {
        Self::call(kernels::SquareRoot, [self])
    }

    /// The larger of two values at each point, or NaN if either is one.
    pub fn max(self, other: impl Into<Self>) -> Self {
        Self::call(kernels::Larger, [self, other.into()])
    }

    /// The smaller of two values at each point, or NaN if either is one.
    pub fn min(self, other: impl Into<Self>) -> Self {
        Self::call(kernels::Smaller, [self, other.into()])
    }

    /// Records the reductions that are the root of this expression.
    #[track_caller]
    fn reductions<const N: usize>(self) -> [Scalar<T>; N] {
        let mut steps = Steps::new::<T>();
        steps.add(&self.0, None);
        let runtime = steps.bound.worlds.first().expect("a reduction needs a field");
        let results = std::array::from_fn(|_| Scalar::unset(runtime));
        let root = steps.calls.last_mut().expect("the root is a call");
        root.outputs = results.iter().map(Scalar::operand).collect();
        steps.bound.record(steps.calls, None, Location::caller());
        results
    }

    #[track_caller]
    fn reduced(self) -> Scalar<T> {
        let [result] = self.reductions();
        result
    }
}

impl<T: Float> Field<T> {
    /// The magnitude at each point.
    pub fn abs(&self) -> Expr<T> {
        Expr::from(self).abs()
    }
}

/// The sum over all points, which does not depend on their order. See [`Sum`](crate::Sum).
#[track_caller]
pub fn sum<T: Float>(of: impl Into<Expr<T>>) -> Scalar<T> {
    Expr::call(kernels::Total, [of.into()]).reduced()
}

/// The sum of the products at all points.
#[track_caller]
pub fn dot<T: Float>(a: impl Into<Expr<T>>, b: impl Into<Expr<T>>) -> Scalar<T> {
    Expr::call(kernels::Dot, [a.into(), b.into()]).reduced()
}

/// The Euclidean norm, also where the squares leave the range of `T`. That takes three sums in its
/// one pass; `dot(x, x).sqrt()` takes one, and has the same bits for values of ordinary size.
#[track_caller]
pub fn norm<T: Float>(of: impl Into<Expr<T>>) -> Scalar<T> {
    let [plain, raised, lowered] = Expr::call(kernels::Squares, [of.into()]).reductions();
    let mut norm = Scalar::unset(plain.runtime());
    launch(kernels::RootOfSquares, &mut norm, (&plain, &raised, &lowered));
    norm
}

/// The largest value over all points, or NaN if there is one.
#[track_caller]
pub fn max<T: Float>(of: impl Into<Expr<T>>) -> Scalar<T> {
    Expr::call(kernels::Maximum, [of.into()]).reduced()
}

/// The smallest value over all points, or NaN if there is one.
#[track_caller]
pub fn min<T: Float>(of: impl Into<Expr<T>>) -> Scalar<T> {
    Expr::call(kernels::Minimum, [of.into()]).reduced()
}

impl<T: Pod> From<&Field<T>> for Expr<T> {
    fn from(field: &Field<T>) -> Self {
        Self(Node::Leaf(Leaf::new(Value::Field(field.handle.clone()))), PhantomData)
    }
}

impl<T: Pod> From<&Scalar<T>> for Expr<T> {
    fn from(scalar: &Scalar<T>) -> Self {
        let value = Value::Scalar(scalar.slot.clone(), scalar.runtime().clone());
        Self(Node::Leaf(Leaf::new(value)), PhantomData)
    }
}

impl<T: Pod> From<Scalar<T>> for Expr<T> {
    fn from(scalar: Scalar<T>) -> Self {
        Self::from(&scalar)
    }
}

/// Constants are written as `f64`, and rounded to the fields' type.
impl<T: Float> From<f64> for Expr<T> {
    fn from(value: f64) -> Self {
        Self::constant(T::of(value))
    }
}

macro_rules! operators {
    ($($Op:ident $op:ident $Assign:ident $assign:ident $method:ident;)*) => {$(
        operators!(@pairs $Op $op $method [R: Into<Expr<T>>] (Expr<T>, R) (&Field<T>, R));
        operators!(@pairs $Op $op $method [] (f64, Expr<T>) (f64, &Field<T>));
        operators!(@pairs $Op $op $method [] (Scalar<T>, Expr<T>) (Scalar<T>, &Field<T>));
        operators!(@pairs $Op $op $method [] (&Scalar<T>, Expr<T>) (&Scalar<T>, &Field<T>));

        impl<T: Float, R: Into<Expr<T>>> ops::$Assign<R> for Field<T> {
            #[track_caller]
            fn $assign(&mut self, other: R) {
                self.set(Expr::from(&*self).$method(other.into()));
            }
        }
    )*};
    (@pairs $Op:ident $op:ident $method:ident $generics:tt $($pair:tt)*) => {
        $(operators!(@one $Op $op $method $generics $pair);)*
    };
    (@one $Op:ident $op:ident $method:ident [$($generics:tt)*] ($Left:ty, $Right:ty)) => {
        impl<T: Float, $($generics)*> ops::$Op<$Right> for $Left {
            type Output = Expr<T>;

            fn $op(self, other: $Right) -> Expr<T> {
                Expr::<T>::$method(self.into(), other.into())
            }
        }
    };
}
operators! {
    Add add AddAssign add_assign plus;
    Sub sub SubAssign sub_assign minus;
    Mul mul MulAssign mul_assign times;
    Div div DivAssign div_assign over;
}

impl<T: Float> ops::Neg for Expr<T> {
    type Output = Self;

    fn neg(self) -> Self {
        Self::call(kernels::Negate, [self])
    }
}

impl<T: Float> ops::Neg for &Field<T> {
    type Output = Expr<T>;

    fn neg(self) -> Expr<T> {
        -Expr::from(self)
    }
}
