//! What the tasks share with the tests and the benchmark.

mod artifacts;
pub mod wheel;

pub use artifacts::{Artifacts, EXTENSION_MODULE, build_products, build_programs, build_targets};
