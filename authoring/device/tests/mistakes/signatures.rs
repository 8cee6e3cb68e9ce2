use kernweave_device::{Float, Near, kernel};

#[kernel]
fn view_by_reference(u: &Near<f64, 2>) -> f64 {
    u.center()
}

#[kernel]
fn two_types<S: Float, T: Float>(x: &S, _: &T) -> S {
    *x
}

#[kernel]
fn safe_with_a_pointer(_: *mut f64) {}

#[kernel]
unsafe fn raw_with_a_point(_: &mut f64) {}

#[kernel]
unsafe fn raw_with_a_result() -> f64 {
    0.0
}

#[kernel(fast)]
fn with_an_option() {}

fn main() {}

#[kernel]
fn with_an_unlisted_constant<const D: usize>(u: Near<f64, D>) -> f64 {
    u.center()
}

type Read<'a> = &'a f64;

#[kernel]
fn with_a_hidden_reference(x: Read<'static>) -> f64 {
    *x
}

#[kernel]
fn with_a_bool_result(x: &f64) -> bool {
    *x > 0.0
}
