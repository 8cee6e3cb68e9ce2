//! Reads the optimised LLVM IR of each kernel for instructions that a GPU does in its own way.

use std::collections::{HashMap, HashSet};

use super::Kernel;
use crate::error::{Error, Result};

/// Fails on a float remainder, and returns a warning for each doubtful maximum or minimum.
///
/// NVPTX computes `frem` as `x - trunc(x / y) * y` with a rounded quotient, so that `1.0 % 0.1` is
/// about 0 where a CPU gives about 0.1.
///
/// The `max` and `min` of `core` differ only between zeros of opposite signs, where even a CPU's
/// answer changes with the level of optimisation. Whether such zeros ever meet depends on the data,
/// and the call may be in a crate that the user cannot edit, so these do not fail the build.
pub(crate) fn check(ir: &str, kernels: &[Kernel]) -> Result<Vec<String>> {
    let functions = functions(ir);
    let mut symbols: Vec<_> = functions.keys().copied().collect();
    symbols.sort_unstable();
    let mut warnings = Vec::new();
    for symbol in symbols {
        let Some(name) = kernel_name(symbol) else { continue };
        let bodies = reachable(&functions, symbol);
        if is_raw(name, kernels, &bodies) {
            continue;
        }
        if bodies.iter().any(|body| body.contains(" = frem ")) {
            return Err(Error::Remainder { kernel: name.into() });
        }
        if bodies.iter().any(|body| body.contains("num.") && may_choose_between_zeros(body)) {
            warnings.push(format!(
                "the kernel `{name}` reaches `max` or `min` of floats in an unmarked function or a \
                 dependency; between 0.0 and -0.0 their choice differs between machines. Mark the \
                 function with `#[kernweave_device::helper]`, or call \
                 `kernweave_device::math::max` or `min`"
            ));
        }
    }
    warnings.dedup();
    Ok(warnings)
}

/// The body of each function, by its symbol.
fn functions(ir: &str) -> HashMap<&str, &str> {
    let definitions = ir.split("\ndefine ").skip(1).filter_map(|text| {
        let (header, rest) = text.split_once('\n')?;
        Some((symbols(header).next()?, rest.split_once("\n}")?.0))
    });
    definitions.collect()
}

fn symbols(text: &str) -> impl Iterator<Item = &str> {
    let ends = |c: char| c.is_whitespace() || "\"(),".contains(c);
    text.split('@').skip(1).filter_map(move |rest| rest.trim_start_matches('"').split(ends).next())
}

/// The name in `kw_<name>_<hash>`, which the float type follows if the kernel is generic.
fn kernel_name(symbol: &str) -> Option<&str> {
    let symbol = symbol.strip_prefix("kw_")?;
    let symbol = symbol.strip_suffix("_f32").or(symbol.strip_suffix("_f64")).unwrap_or(symbol);
    Some(symbol.rsplit_once('_')?.0)
}

/// The bodies of a function and of all that it calls.
fn reachable<'a>(functions: &HashMap<&'a str, &'a str>, start: &'a str) -> Vec<&'a str> {
    let mut seen = HashSet::from([start]);
    let mut bodies = vec![functions[start]];
    let mut next = 0;
    while let Some(&body) = bodies.get(next) {
        let callees = symbols(body).filter(|symbol| seen.insert(symbol));
        bodies.extend(callees.filter_map(|symbol| functions.get(symbol)));
        next += 1;
    }
    bodies
}

/// The source tells, unless a macro or a dependency named the kernel, or both kinds share its name.
/// Then it counts as raw if it asks which thread it is.
fn is_raw(name: &str, kernels: &[Kernel], bodies: &[&str]) -> bool {
    let exists = |is_raw| kernels.iter().any(|k| k.name == name && k.is_raw == is_raw);
    if exists(true) != exists(false) {
        return exists(true);
    }
    bodies.iter().any(|body| ["%tid.", "%ctaid.", "%laneid"].iter().any(|id| body.contains(id)))
}

/// Each value's name and the instruction that defines it.
fn instructions(body: &str) -> impl Iterator<Item = (&str, &str)> {
    body.lines().filter_map(|line| line.trim_start().split_once(" = "))
}

/// Whether a maximum or minimum may get both zeros, as far as its operands' definitions show.
fn may_choose_between_zeros(body: &str) -> bool {
    let definitions: HashMap<_, _> = instructions(body).collect();
    definitions.values().filter_map(|instruction| extremum(instruction)).any(|operands| {
        let is_unsigned = |value: &&str| has_no_sign(value, &definitions, &mut HashSet::new());
        !operands.iter().copied().any(is_nonzero_constant) && !operands.iter().all(is_unsigned)
    })
}

/// The operands of a call of `max` or `min`.
fn extremum(instruction: &str) -> Option<Vec<&str>> {
    let names = ["@llvm.maxnum.", "@llvm.minnum.", "@llvm.maximumnum.", "@llvm.minimumnum."];
    let (_, call) = names.iter().find_map(|name| instruction.split_once(name))?;
    let list = call.split_once('(')?.1.rsplit_once(')')?.0;
    Some(last_words(list))
}

fn last_words(list: &str) -> Vec<&str> {
    list.split(", ").filter_map(|operand| operand.rsplit(' ').next()).collect()
}

fn constant(value: &str) -> Option<f64> {
    match value.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok().map(f64::from_bits),
        None => value.parse().ok(),
    }
}

fn is_nonzero_constant(value: &str) -> bool {
    constant(value).is_some_and(|x| x != 0.0)
}

/// Whether a value is never negative or -0. One that is `assumed` is met again round a loop.
fn has_no_sign<'a>(
    value: &'a str,
    definitions: &HashMap<&'a str, &'a str>,
    assumed: &mut HashSet<&'a str>,
) -> bool {
    let Some(instruction) = definitions.get(value) else {
        return constant(value).is_some_and(f64::is_sign_positive);
    };
    if !assumed.insert(value) || instruction.contains("@llvm.fabs.") {
        return true;
    }
    let operands = match instruction.split(' ').next() {
        Some("fmul") if matches!(last_words(instruction)[..], [x, y] if x == y) => return true,
        Some("fadd" | "fmul" | "fdiv") => Some(last_words(instruction)),
        Some("phi") => {
            Some(instruction.split("[ ").skip(1).flat_map(|s| s.split(',').next()).collect())
        }
        _ => extremum(instruction),
    };
    operands.is_some_and(|all| all.iter().all(|operand| has_no_sign(operand, definitions, assumed)))
}

#[cfg(test)]
mod tests {
    use super::*;

    const REMAINDER: &str = "%r = frem double %x, %y";

    fn function(symbol: &str, body: &str) -> String {
        format!("\ndefine void @{symbol}() unnamed_addr #0 {{\nstart:\n  {body}\n  ret void\n}}\n")
    }

    fn kernel(name: &str, is_raw: bool) -> Kernel {
        Kernel { name: name.into(), is_raw }
    }

    fn warnings(body: &str) -> usize {
        let ir = function("kw_k_0123abcd_f32", body) + &function("kw_k_0123abcd_f64", body);
        check(&ir, &[]).unwrap().len()
    }

    #[test]
    fn a_remainder_fails_the_kernel_that_calls_it() {
        let ir = function("kw_fine_0123abcd", "%r = srem i64 %x, %y")
            + &function("kw_wrap_round_0123abcd_f64", "tail call fastcc void @\"a$LT$b\"()")
            + &function("\"a$LT$b\"", "call void @inner()\n  call void @\"a$LT$b\"()")
            + &function("inner", REMAINDER);
        let message = check(&ir, &[]).unwrap_err().to_string();
        assert!(message.contains("`wrap_round`") && message.contains("math::rem"), "{message}");
    }

    #[test]
    fn a_remainder_that_no_kernel_calls_passes() {
        let ir = function("kw_fine_0123abcd", "call void @frem()") + &function("other", REMAINDER);
        assert!(check(&ir, &[]).unwrap().is_empty());
    }

    #[test]
    fn raw_kernels_are_exempt() {
        let plain = function("kw_k_0123abcd", REMAINDER);
        assert!(check(&plain, &[kernel("k", true)]).is_ok());
        assert!(check(&plain, &[kernel("k", false), kernel("other", true)]).is_err());

        let body = format!("%t = tail call i32 asm \"mov.u32 ${{0}}, %tid.x;\"()\n  {REMAINDER}");
        let threaded = function("kw_k_0123abcd", &body);
        assert!(check(&threaded, &[]).is_ok());
        assert!(check(&threaded, &[kernel("k", false)]).is_err());
    }

    #[test]
    fn a_maximum_or_minimum_that_may_get_both_zeros_warns_once() {
        assert_eq!(warnings("%m = tail call double @llvm.maxnum.f64(double %x, double %y)"), 1);
        assert_eq!(warnings("%m = call float @llvm.minnum.f32(float %x, float 0.000000e+00)"), 1);
        let one_magnitude = "%a = call double @llvm.fabs.f64(double %x)
            %m = call double @llvm.maxnum.f64(double %a, double %y)";
        assert_eq!(warnings(one_magnitude), 1);
    }

    #[test]
    fn a_maximum_with_a_nonzero_constant_or_of_magnitudes_passes() {
        for bound in ["1.000000e-09", "0x3FB999999999999A"] {
            let body = format!("%m = call double @llvm.maxnum.f64(double %x, double {bound})");
            assert_eq!(warnings(&body), 0);
        }
        let running_maximum = "%m = phi double [ 0.000000e+00, %start ], [ %next, %loop ]
            %a = call double @llvm.fabs.f64(double %x)
            %square = fmul double %y, %y
            %sum = fadd double %a, %square
            %next = call double @llvm.maxnum.f64(double %m, double %sum)";
        assert_eq!(warnings(running_maximum), 0);
    }
}
