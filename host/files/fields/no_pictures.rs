//! What stands for pictures in a build without them.

use std::path::Path;

use bytemuck::Pod;

use crate::api::field::Field;
use crate::backend::comm::Call;
use crate::error::Result;
use crate::files::refusal;

impl<T: Pod> Field<T> {
    pub(super) fn draw(&self, _: Call, path: &Path, _: Option<(usize, u64)>) -> Result<()> {
        let advice = r#"add `features = ["pictures"]` to kernweave in Cargo.toml, or save a .vti"#;
        Err(refusal(path, format!("this program was built without pictures; {advice}")))
    }
}
