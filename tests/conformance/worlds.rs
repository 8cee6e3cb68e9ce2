//! The layouts that every check runs on.

use std::fmt::Debug;

use kernweave::{Builder, Result, World};

pub fn on(devices: &str) -> Builder {
    World::builder().devices(devices).threads(2)
}

/// The run that all others are compared with.
pub fn plain() -> Builder {
    on("cpu").threads(1).fuse(false)
}

pub fn cpus() -> Vec<Builder> {
    vec![on("cpu").threads(3), on("cpu,cpu,cpu,cpu"), on("cpu,cpu,cpu").split([7, 0, 2])]
}

pub fn gpus() -> Vec<Builder> {
    let uneven = on("gpu0,gpu0,gpu0").split([300, 400, 350]);
    vec![on("gpu0"), on("gpu0").fuse(false), uneven, on("gpu0,cpu")]
}

/// Runs `check` on each of the worlds, and compares what it returns with the plain run.
pub fn agree<R: PartialEq + Debug>(worlds: Vec<Builder>, check: impl Fn(&World) -> Result<R>) {
    let run = |builder: Builder| {
        println!("{builder:?}");
        builder.build().and_then(|world| check(&world)).unwrap()
    };
    let expected = run(plain());
    worlds.into_iter().for_each(|builder| assert_eq!(run(builder), expected));
}

/// Makes two tests of each `fn(&World) -> Result<impl PartialEq + Debug>`.
macro_rules! everywhere {
    ($($check:ident),* $(,)?) => {$(
        mod $check {
            #[test]
            fn cpu() {
                $crate::worlds::agree($crate::worlds::cpus(), super::$check);
            }

            #[test]
            #[cfg_attr(not(gpu), ignore = "needs a GPU")]
            fn gpu() {
                $crate::worlds::agree($crate::worlds::gpus(), super::$check);
            }
        }
    )*};
}
