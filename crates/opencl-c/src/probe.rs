//! Resolves the preprocessor conditions that depend on the driver's macros.
//!
//! The preprocessor assumes a value for each unknown condition and records it. A probe program then has one kernel
//! under an `#if` for each condition, so the names of the kernels that get built give the results.

use bumpalo::Bump;
use kernscope_core::Settings;

use crate::driver_macros::{DriverConditions, Probe, probe_definitions};
use crate::options::{AmbiguousOptionParser, Options, is_ambiguous_character};
use crate::preprocess::{self, PreprocessedUnit};
use crate::{PassError, Source};

/// A further round is needed only for conditions that an earlier round's results made reachable.
const MAX_ROUNDS: usize = 32;

/// If `is_standalone` and `source` does not use Kernscope, the result is never built, so assumed values suffice.
pub(crate) fn preprocess_source<'a>(
    arena: &'a Bump,
    source: &mut Source,
    settings: &Settings,
    is_standalone: bool,
    probe: Probe,
) -> Result<PreprocessedUnit<'a>, PassError> {
    let mut options = Options::parse(&source.options, AmbiguousOptionParser::Pass);
    let mut are_options_ambiguous = source.options.trim().contains(is_ambiguous_character);
    let mut driver_conditions = DriverConditions::default();
    for _ in 0..MAX_ROUNDS {
        let result = preprocess::run_preprocessor(arena, source, &options, settings, &mut driver_conditions);
        let is_irrelevant =
            result.is_ok() && !driver_conditions.has_skipped_include && !source.may_use_kernscope(settings);
        if is_irrelevant && is_standalone {
            return result;
        }

        if std::mem::take(&mut are_options_ambiguous)
            && !probe_definitions(&options.definitions, &source.options, probe)
        {
            options = Options::parse(&source.options, AmbiguousOptionParser::Driver);
            driver_conditions = DriverConditions::default();
            continue;
        }
        if driver_conditions.required.is_empty() {
            return result;
        }
        driver_conditions.run_probe(&options.driver_options, probe)?;
    }
    Err(PassError(format!(
        "the conditions on the driver's macros were not resolved in {MAX_ROUNDS} probe rounds"
    )))
}
