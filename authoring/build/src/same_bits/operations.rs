//! The operations on floats whose bits depend on the machine.

/// The methods that `std` takes from the system's library, with their numbers of arguments.
const FROM_THE_SYSTEM: [(&[&str], usize); 4] = [
    (&["sin", "cos", "tan", "sin_cos", "asin", "acos", "atan", "cbrt"], 0),
    (&["sinh", "cosh", "tanh", "asinh", "acosh", "atanh"], 0),
    (&["exp", "exp2", "exp_m1", "ln", "ln_1p", "log2", "log10"], 0),
    (&["powf", "powi", "log", "atan2", "hypot"], 1),
];

/// The methods that differ on a GPU for floats, but that integers have too.
const SHARED: [&str; 6] = ["max", "min", "rem", "rem_assign", "rem_euclid", "div_euclid"];

/// The other methods of a float that return one.
const EXACT: [&str; 15] = [
    "abs",
    "sqrt",
    "mul_add",
    "floor",
    "ceil",
    "round",
    "trunc",
    "fract",
    "copysign",
    "signum",
    "recip",
    "clamp",
    "to_f64",
    "to_radians",
    "to_degrees",
];

/// How many arguments a method of the system's library takes after its receiver.
pub(super) fn system_arguments(name: &str) -> Option<usize> {
    FROM_THE_SYSTEM.iter().find(|(names, _)| names.contains(&name)).map(|&(_, count)| count)
}

pub(super) fn is_shared(name: &str) -> bool {
    SHARED.contains(&name)
}

pub(super) fn differs(name: &str) -> bool {
    is_shared(name) || system_arguments(name).is_some()
}

pub(super) fn returns_float(name: &str) -> bool {
    EXACT.contains(&name) || (differs(name) && !["sin_cos", "rem_assign"].contains(&name))
}

/// The function of `kernweave_device::math` to call instead, or to build it from.
pub(super) fn replacement(name: &str) -> &str {
    match name {
        "sin_cos" => "{sin, cos}",
        "log" => "ln",
        "rem_assign" | "rem_euclid" | "div_euclid" => "rem",
        _ => name,
    }
}
