//! Plans statements, schedules them for the shards, runs them, and looks at them as they run.

pub(crate) mod check;
pub(crate) mod exec;
pub(crate) mod plan;
pub(crate) mod schedule;
pub(crate) mod store;
