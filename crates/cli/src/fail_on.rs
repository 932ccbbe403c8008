//! `--fail-on`: the kinds of finding that fail a run.

use std::str::FromStr;

use kernscope_analysis::Report;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FailOn {
    errors: bool,
    faults: bool,
    failures: bool,
    leaks: bool,
    misuse: bool,
    uninstrumented: bool,
}

impl FailOn {
    pub const RUN_DEFAULT: Self = Self {
        errors: true,
        faults: true,
        failures: false,
        leaks: false,
        misuse: false,
        uninstrumented: true,
    };

    pub fn matches(&self, report: &Report) -> bool {
        self.errors && report.has_errors()
            || self.faults && !report.faults.is_empty()
            || self.failures && !report.failures.is_empty()
            || self.leaks && !report.leaks.is_empty()
            || self.misuse && !report.misuse.is_empty()
            || self.uninstrumented && report.can_hide_errors()
    }
}

impl FromStr for FailOn {
    type Err = String;

    fn from_str(list: &str) -> Result<Self, String> {
        let (mut fail_on, list) = (Self::default(), list.trim().trim_end_matches(',').to_lowercase());
        for kind in list.split(',').map(str::trim).filter(|_| list != "none") {
            *match kind {
                "errors" => &mut fail_on.errors,
                "faults" => &mut fail_on.faults,
                "failures" => &mut fail_on.failures,
                "leaks" => &mut fail_on.leaks,
                "misuse" => &mut fail_on.misuse,
                "uninstrumented" => &mut fail_on.uninstrumented,
                _ => {
                    return Err(format!(
                        "`{kind}` is invalid; expected a list of errors, faults, failures, leaks, misuse and uninstrumented, or only `none`"
                    ));
                }
            } = true;
        }
        Ok(fail_on)
    }
}
