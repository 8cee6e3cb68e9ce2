use kernweave_device::kernel;

#[kernel]
fn first(stiffness: &[f64; 81]) -> f64 {
    stiffness[0]
}

fn main() {}
