//! Pointwise arithmetic on fields.

use std::marker::PhantomData;
use std::ops;
use std::rc::Rc;

use bytemuck::Pod;
use kernweave_device::{Components, Float, Floats, Kernel};
use smallvec::{SmallVec, smallvec};

use super::array::Handle;
use super::held::{Leaf, Value};
use super::{Bound, Component, Field, Part, Scalar};
use crate::backend::device::{Code, Width};
use crate::engine::plan::{Apply, Operand, Slice};
use crate::error::Site;
use crate::gpu_kernels::arithmetic as kernels;

/// Arithmetic on fields, scalars and constants that has not been done yet.
///
/// It does not borrow its operands, and stands for the values that they had when it was written.
/// One that is overwritten while the expression is held is copied first. Arrays are treated
/// component by component, and a single number goes with each component.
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
    Sliced(Box<Node>, Slice),
    /// A number, copied to each component of an array.
    Splat(Box<Node>, Width),
}

impl Node {
    fn current(self) -> Self {
        let all = |args: Vec<Self>| args.into_iter().map(Self::current).collect();
        match self {
            Self::Leaf(leaf) => Self::Current(leaf.source.clone()),
            Self::Product(code, args) => Self::Product(code, all(args)),
            Self::Call(code, args) => Self::Call(code, all(args)),
            Self::Sliced(whole, slice) => Self::Sliced(whole.current().into(), slice),
            Self::Splat(one, width) => Self::Splat(one.current().into(), width),
            Self::Current(_) | Self::Constant(_) => self,
        }
    }
}

/// An operand, or some of its components.
type Spot = (Operand, Option<Slice>);

/// The calls that compute some expressions.
#[derive(Default)]
pub(super) struct Steps {
    pub bound: Bound,
    pub calls: Vec<Apply>,
}

impl Steps {
    fn operand(&mut self, value: &Value) -> Spot {
        self.bound.join(value.runtime());
        (value.operand(), None)
    }

    /// Adds the calls for a node, and returns where its value is: in `to` if that is given.
    fn add(&mut self, node: &Node, to: Option<Spot>) -> Spot {
        let value = match node {
            Node::Leaf(leaf) => self.operand(leaf.value()),
            Node::Current(value) => self.operand(value),
            Node::Constant(operand) => (operand.clone(), None),
            Node::Sliced(whole, slice) => (self.add(whole, None).0, Some(*slice)),
            Node::Splat(one, width) => {
                let one = self.add(one, None);
                self.call(
                    None,
                    smallvec![one],
                    Some((Operand::Temp(*width, self.calls.len()), None)),
                )
            }
            Node::Product(code, args) | Node::Call(code, args) => {
                let args = args.iter().map(|arg| self.add(arg, None)).collect();
                return self.call(Some(*code), args, to);
            }
        };
        if to.is_some() { self.call(None, smallvec![value], to) } else { value }
    }

    fn call(&mut self, code: Option<Code>, args: SmallVec<[Spot; 3]>, to: Option<Spot>) -> Spot {
        let to = to.unwrap_or_else(|| {
            let widest = args.iter().map(width_of).max_by_key(|width| width.components);
            (Operand::Temp(widest.expect("a call has arguments"), self.calls.len()), None)
        });
        let slices = args.iter().chain([&to]).enumerate();
        let slices = slices.filter_map(|(place, (_, slice))| Some((place, (*slice)?))).collect();
        let args = args.into_iter().map(|(operand, _)| operand).collect();
        self.calls.push(Apply { code, args, outputs: [to.0.clone()].into(), slices });
        to
    }
}

fn width_of((operand, slice): &Spot) -> Width {
    let whole = operand.width().expect("an expression has only values");
    slice.map_or(whole, |slice| whole.with_components(slice.count))
}

impl<T: Pod> Expr<T> {
    pub(super) fn constant(value: T) -> Self {
        Self(Node::Constant(Operand::constant(value)), PhantomData)
    }

    /// The same arithmetic on what the operands hold at each use.
    pub(crate) fn following(self) -> Self {
        Self(self.0.current(), PhantomData)
    }

    /// The calls that compute it, of which the last gives its value.
    pub(super) fn steps(self) -> Steps {
        let mut steps = Steps::default();
        steps.add(&self.0, None);
        steps
    }

    pub(super) fn assign_to(
        self,
        field: &Handle,
        slice: Option<Slice>,
        part: Option<&Part>,
        site: Site,
    ) {
        let mut steps = Steps::default();
        steps.bound.join(&field.layout.runtime);
        part.inspect(|part| steps.bound.join(&part.layout.runtime));
        steps.add(&self.0, Some((Operand::Field(field.cell.clone()), slice)));
        // The statement may overwrite an operand, which this expression no longer needs.
        drop(self);
        steps.bound.record(steps.calls, part.map(Part::domain), site);
    }
}

impl<T: Float> Expr<T> {
    /// The same value for each component of an array, as in `&momentum / density.splat()`.
    pub fn splat<const N: usize>(self) -> Expr<[T; N]> {
        Expr(Node::Splat(self.0.into(), Width::of::<[T; N]>()), PhantomData)
    }
}

impl<T: Floats> Expr<T> {
    pub(super) fn call<const N: usize>(kernel: impl Kernel<T::Number>, args: [Self; N]) -> Self {
        Self(Node::Call(Code::of(kernel), args.map(|arg| arg.0).into()), PhantomData)
    }

    /// `self ± other`, in one call if `other` is a product.
    fn combine(
        self,
        other: Self,
        plain: impl Kernel<T::Number>,
        with_product: impl Kernel<T::Number>,
    ) -> Self {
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
        Self(
            Node::Product(Code::of::<_, T::Number>(kernels::Multiply), vec![self.0, other.0]),
            PhantomData,
        )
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
}

impl<T: Float> Field<T> {
    /// The same value for each component of an array, as in `&momentum / density.splat()`.
    pub fn splat<const N: usize>(&self) -> Expr<[T; N]> {
        Expr::from(self).splat()
    }
}

impl<T: Floats> Field<T> {
    /// The magnitude at each point.
    pub fn abs(&self) -> Expr<T> {
        Expr::from(self).abs()
    }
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

impl<T: Float, const N: usize> From<&Scalar<T>> for Expr<[T; N]> {
    fn from(scalar: &Scalar<T>) -> Self {
        Self(Expr::<T>::from(scalar).0, PhantomData)
    }
}

impl<T: Float, const N: usize> From<Scalar<T>> for Expr<[T; N]> {
    fn from(scalar: Scalar<T>) -> Self {
        Self::from(&scalar)
    }
}

impl<T> From<Component<'_, T>> for Expr<T> {
    fn from(component: Component<T>) -> Self {
        let whole = Node::Leaf(Leaf::new(Value::Field(component.handle.clone())));
        match component.slice {
            Some(slice) => Self(Node::Sliced(whole.into(), slice), PhantomData),
            None => Self(whole, PhantomData),
        }
    }
}

impl<T: Float> Component<'_, T> {
    /// The magnitude at each point.
    pub fn abs(self) -> Expr<T> {
        Expr::from(self).abs()
    }

    /// The same value for each component of an array, as in `&q / q.component(0).splat()`.
    pub fn splat<const N: usize>(self) -> Expr<[T; N]> {
        Expr::from(self).splat()
    }
}

/// Constants are written as `f64`, and rounded to the fields' type.
impl<T: Floats> From<f64> for Expr<T> {
    fn from(value: f64) -> Self {
        Self(Node::Constant(Operand::constant(T::Number::of(value))), PhantomData)
    }
}

macro_rules! operators {
    ($($Op:ident $op:ident $Assign:ident $assign:ident $method:ident;)*) => {$(
        operators!(@pairs $Op $op $method [R: Into<Expr<T>>] (Expr<T>, R) (&Field<T>, R) (Component<'_, T>, R));
        operators!(@pairs $Op $op $method [] (f64, Expr<T>) (f64, &Field<T>) (f64, Component<'_, T>));
        operators!(@scalar $Op $op $method Expr<T>, &Field<T>, Component<'_, T>);

        impl<T: Floats, R: Into<Expr<T>>> ops::$Assign<R> for Field<T> {
            #[track_caller]
            fn $assign(&mut self, other: R) {
                self.set(Expr::from(&*self).$method(other.into()));
            }
        }
    )*};
    (@scalar $Op:ident $op:ident $method:ident $($Right:ty),*) => {$(
        impl<F: Float, T: Components<Number = F>> ops::$Op<$Right> for &Scalar<F> {
            type Output = Expr<T>;

            fn $op(self, other: $Right) -> Expr<T> {
                Expr::<T>::$method(Expr(Expr::<F>::from(self).0, PhantomData), other.into())
            }
        }

        impl<F: Float, T: Components<Number = F>> ops::$Op<$Right> for Scalar<F> {
            type Output = Expr<T>;

            fn $op(self, other: $Right) -> Expr<T> {
                ops::$Op::$op(&self, other)
            }
        }
    )*};
    (@pairs $Op:ident $op:ident $method:ident $generics:tt $($pair:tt)*) => {
        $(operators!(@one $Op $op $method $generics $pair);)*
    };
    (@one $Op:ident $op:ident $method:ident [$($generics:tt)*] ($Left:ty, $Right:ty)) => {
        impl<T: Floats, $($generics)*> ops::$Op<$Right> for $Left {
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

impl<T: Floats> ops::Neg for Expr<T> {
    type Output = Self;

    fn neg(self) -> Self {
        Self::call(kernels::Negate, [self])
    }
}

impl<T: Floats> ops::Neg for &Field<T> {
    type Output = Expr<T>;

    fn neg(self) -> Expr<T> {
        -Expr::from(self)
    }
}

impl<T: Floats> ops::Neg for Component<'_, T> {
    type Output = Expr<T>;

    fn neg(self) -> Expr<T> {
        -Expr::from(self)
    }
}
