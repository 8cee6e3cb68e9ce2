//! Writes out the numbers of the registers through which a kernel takes and gives its words.
//!
//! Inline assembly can spell only a constant that is known before optimisation. So the device crate
//! writes `%in[%rd7]`, where LLVM has moved the number into `%rd7`. The marks of loads come the same way,
//! and become comments.

use std::collections::{HashMap, HashSet};

use crate::error::{Error, Result};

/// The body with `%in3` in place of `%in[%rd7]`, and likewise for `%out`. `mark %rd7, %rd8;`
/// becomes `// mark 3 %rd8`, in which a register stays if its value is not known.
pub(super) fn numbered(body: &str) -> Result<String> {
    let mut written = HashSet::new();
    let rewritten: HashSet<_> =
        body.lines().filter_map(target).filter(|register| !written.insert(*register)).collect();
    let mut numbers: HashMap<_, _> = body.lines().filter_map(constant).collect();
    numbers.retain(|register, _| !rewritten.contains(register));

    // A register that is written again elsewhere is known only up to the next label.
    let mut nearby = HashMap::new();
    let mut text = String::with_capacity(body.len());
    for line in body.split_inclusive('\n') {
        if let Some(registers) = line.trim().strip_prefix("mark ") {
            text.push_str("// mark");
            for register in registers.split([',', ';', ' ']).filter(|word| !word.is_empty()) {
                text.extend([
                    " ",
                    nearby.get(register).or(numbers.get(register)).unwrap_or(&register),
                ]);
            }
            text.push('\n');
            continue;
        }
        match ["%in[", "%out["].iter().find_map(|name| Some(line.find(name)? + name.len())) {
            Some(start) => {
                let known = line[start..].split_once(']').and_then(|(register, rest)| {
                    Some((nearby.get(register).or(numbers.get(register))?, rest))
                });
                let (number, rest) =
                    known.ok_or_else(|| Error::MalformedPtx(line.trim().into()))?;
                text.extend([&line[..start - 1], number, rest]);
            }
            None => text.push_str(line),
        }
        if line.trim_end().ends_with(':') {
            nearby.clear();
        }
        target(line).map(|register| nearby.remove(register));
        nearby.extend(constant(line));
    }
    Ok(text)
}

/// The register that an instruction writes.
fn target(line: &str) -> Option<&str> {
    let mut words = line.split_whitespace().skip_while(|word| word.starts_with('@'));
    words.nth(1)?.strip_suffix(',').filter(|operand| operand.starts_with("%rd"))
}

/// The register and the number of a move such as `mov.b64 %rd7, 3;`.
fn constant(line: &str) -> Option<(&str, &str)> {
    let (register, number) =
        line.trim().strip_prefix("mov.b64")?.strip_suffix(';')?.split_once(',')?;
    number.trim().parse::<u64>().ok().map(|_| (register.trim(), number.trim()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_is_taken_from_the_only_move_or_from_the_last_one_in_its_block() {
        let body = "mov.b64 %rd1, 0;\nmov.b64 %rd2, 300;\nmov.b64 %rd3, %in[%rd1];\n$L1:\n\
                    add.s64 %rd1, %rd1, 1;\nmov.b64 %out[%rd2], %rd3;\n";
        let expected = body.replace("%in[%rd1]", "%in0").replace("%out[%rd2]", "%out300");
        assert_eq!(numbered(body).unwrap(), expected);
    }

    #[test]
    fn a_mark_keeps_the_registers_that_are_not_constant() {
        let body = "mov.b64 %rd1, 65536;\nadd.s64 %rd2, %rd3, 1;\n\tmark %rd1, %rd2;\n";
        assert!(numbered(body).unwrap().ends_with("1;\n// mark 65536 %rd2\n"));
    }

    #[test]
    fn a_number_that_is_not_constant_is_refused() {
        let body = "mov.b64 %rd1, 0;\n$L1:\nmov.b64 %rd3, %in[%rd1];\nadd.s64 %rd1, %rd1, 1;\n";
        assert!(numbered(body).is_err());
    }
}
