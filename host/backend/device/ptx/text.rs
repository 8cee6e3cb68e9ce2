//! PTX text in the making: registers, memory accesses and pasted kernels.

use crate::backend::device::{Call, Code, Input, Routine, Width};
use crate::error::{Error, Result};

/// A 64-bit register or a number.
pub(super) type Word = String;
/// The words of an element.
pub(super) type Value = Vec<Word>;

/// Appends instructions to a [`Text`].
macro_rules! emit {
    ($text:expr, $($format:tt)*) => {{
        let line = format!($($format)*);
        $text.line(&line)
    }};
}
pub(super) use emit;

#[derive(Default)]
pub(super) struct Text {
    /// What the pasted kernels need at the module's level.
    helpers: Vec<&'static str>,
    body: String,
    /// Registers of all sizes and labels share one count.
    names: usize,
}

impl Text {
    pub fn line(&mut self, line: &str) {
        self.body.extend([line, "\n"]);
    }

    /// Takes out all lines so far.
    pub fn take_body(&mut self) -> String {
        std::mem::take(&mut self.body)
    }

    /// Returns the lines that `write` adds, and leaves them out here.
    pub fn aside<R>(&mut self, write: impl FnOnce(&mut Self) -> R) -> (R, String) {
        let start = self.body.len();
        (write(self), self.body.split_off(start))
    }

    fn name(&mut self, prefix: &str) -> String {
        self.names += 1;
        format!("{prefix}{}", self.names - 1)
    }

    pub fn word(&mut self) -> Word {
        self.name("%kw")
    }

    pub fn label(&mut self) -> String {
        self.name("$kw_")
    }

    /// A new 64-bit register that holds the result of an instruction.
    pub fn wide(&mut self, instruction: &str, operands: &[&str]) -> Word {
        self.result("%kw", instruction, operands)
    }

    /// The same for 32 bits.
    pub fn narrow(&mut self, instruction: &str, operands: &[&str]) -> String {
        self.result("%kn", instruction, operands)
    }

    /// The address of an element of `size` bytes, whose number has 32 bits.
    pub fn nth(&mut self, number: &str, size: usize, first: &str) -> Word {
        self.wide("mad.wide.u32", &[number, &size.to_string(), first])
    }

    /// A predicate that holds if two 32-bit numbers compare like this.
    pub fn test(&mut self, comparison: &str, a: &str, b: &str) -> String {
        self.result("%kp", &format!("setp.{comparison}.u32"), &[a, b])
    }

    pub fn result(&mut self, prefix: &str, instruction: &str, operands: &[&str]) -> String {
        let register = self.name(prefix);
        emit!(self, "{instruction} {register}, {};", operands.join(", "));
        register
    }

    /// Jumps to `label` if two 32-bit numbers compare like this.
    pub fn jump_if(&mut self, a: &str, comparison: &str, b: &str, label: &str) {
        let holds = self.test(comparison, a, b);
        emit!(self, "@{holds} bra {label};");
    }

    pub fn assign(&mut self, to: &[Word], from: &[Word]) {
        to.iter().zip(from).for_each(|(to, from)| emit!(self, "mov.b64 {to}, {from};"));
    }

    /// Never `ld.global.nc`, which is only for what nothing writes from the launch's start on. On
    /// Hopper that start comes before the end of the launch before.
    pub fn load(&mut self, address: &str, width: Width) -> Value {
        let (unit, mut words) = (width.align.min(8), Value::new());
        for offset in (0..width.size).step_by(unit) {
            let (place, bits) = (format!("[{address}+{offset}]"), 8 * unit);
            let part = self.wide(&format!("ld.global.u{bits}"), &[&place]);
            match words.get(offset / 8) {
                Some(word) => {
                    emit!(self, "bfi.b64 {word}, {part}, {word}, {}, {bits};", offset % 8 * 8)
                }
                None => words.push(part),
            }
        }
        words
    }

    pub fn store(&mut self, address: &str, width: Width, value: &[Word]) {
        let unit = width.align.min(8);
        for offset in (0..width.size).step_by(unit) {
            let part = self.wide("shr.b64", &[&value[offset / 8], &(offset % 8 * 8).to_string()]);
            emit!(self, "st.global.u{} [{address}+{offset}], {part};", 8 * unit);
        }
    }

    /// Runs a call of a routine on the variables' values, and returns those that it changes. A `body`
    /// takes the place of the kernel's own.
    pub fn call(
        &mut self,
        routine: &Routine,
        call: &Call,
        values: &[Value],
        body: Option<&str>,
    ) -> Result<Vec<(usize, Value)>> {
        let Some(code) = call.code else {
            return Ok(vec![(call.outputs[0], values[call.inputs[0].var()].clone())]);
        };
        let inputs = call.inputs.iter().flat_map(|input| &values[input.var()]);
        let updated = call.inputs.iter().filter(|input| matches!(input, Input::Update(_)));
        let changed = updated.map(|input| input.var()).chain(call.outputs.iter().copied());
        let changed = Vec::from_iter(changed.map(|var| (var, routine.vars[var].width().words())));
        let count = changed.iter().map(|(_, words)| words).sum();
        let inputs = Vec::from_iter(inputs.map(|word| &**word));
        let mut results = self.paste_with(code, body, &inputs, count)?.into_iter();
        let value = |(var, words)| (var, results.by_ref().take(words).collect());
        Ok(changed.into_iter().map(value).collect())
    }

    /// Pastes a kernel's body, and returns the first `outputs` words that it leaves.
    pub fn paste(&mut self, code: Code, inputs: &[&str], outputs: usize) -> Result<Value> {
        self.paste_with(code, None, inputs, outputs)
    }

    fn paste_with(
        &mut self,
        code: Code,
        body: Option<&str>,
        inputs: &[&str],
        outputs: usize,
    ) -> Result<Value> {
        let source = code.source;
        let parts = source.ptx.and_then(|fragment| fragment.split_once("// body\n"));
        let (helpers, own) = parts.ok_or_else(|| Error::Statement {
            at: format!("{}:{}", source.file, source.line),
            cause: format!(
                "the kernel `{}` was not compiled for the GPU; name its module in build.rs",
                source.name
            ),
        })?;
        let body = body.unwrap_or(own);
        if !self.helpers.contains(&helpers) {
            self.helpers.push(helpers);
        }
        let results: Value = (0..outputs).map(|_| self.word()).collect();
        let (ins, outs) = (inputs.len() + 1, outputs + 1);
        emit!(self, "{{ // {}\n.reg .b64 %in<{ins}>, %out<{outs}>;", source.name);
        inputs.iter().enumerate().for_each(|(i, word)| emit!(self, "mov.b64 %in{i}, {word};"));
        emit!(self, "{{\n{body}}}\n$kw_done:");
        results.iter().enumerate().for_each(|(i, word)| emit!(self, "mov.b64 {word}, %out{i};"));
        self.line("}");
        Ok(results)
    }

    /// The helpers, and then the entry with this `head`.
    pub fn finish(self, head: &str) -> String {
        let (helpers, body, count) = (self.helpers.concat(), self.body, self.names + 1);
        let registers =
            format!(".reg .b64 %kw<{count}>; .reg .b32 %kn<{count}>; .reg .pred %kp<{count}>;");
        format!("{helpers}{head}\n{{\n{registers}\n{body}}}\n")
    }
}
