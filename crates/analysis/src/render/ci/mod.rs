//! The report for CI systems, as JUnit XML or SARIF. `docs/ci.md` describes both.

mod findings;
mod junit;
mod sarif;

pub use junit::write_junit;
pub use sarif::write_sarif;
