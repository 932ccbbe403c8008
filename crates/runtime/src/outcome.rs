//! The results of one launch or of a batch of launches.

use std::fmt;

use kernscope_capture::RecordCounts;
use kernscope_core::layout::MAX_VALUES;
use kernscope_core::{
    ErrorCode, ErrorCount, HostSite, Launch, LaunchErrors, Readback, Site, SiteKind, SiteTable, encode_record,
};

use crate::{Error, Errors, HostValue, Scope, Traces};

/// The errors and trace records of a launch or a batch.
#[derive(Clone, Debug, Default)]
#[must_use = "this outcome may contain kernel errors; call `check`"]
pub struct Outcome {
    /// The errors and warnings.
    pub errors: Errors,
    /// The trace records.
    pub traces: Traces,
}

/// An outcome for which [`Outcome::check`] succeeded.
#[derive(Clone, Debug)]
pub struct Passed {
    /// Contains only warnings.
    pub errors: Errors,
    /// The trace records.
    pub traces: Traces,
}

impl Outcome {
    /// Returns `Err` if a kernel reported an error that is not a warning, or if errors may have been lost.
    pub fn check(self) -> Result<Passed, DeviceError> {
        if self.errors.is_failure() {
            Err(DeviceError(Box::new(self)))
        } else {
            Ok(Passed { errors: self.errors, traces: self.traces })
        }
    }

    pub(crate) fn from_readback(readback: &Readback, scope: &Scope, with_traces: bool) -> Self {
        let (names, active) = (scope.recorder().names.read(), scope.read_settings());
        let mut outcome = Self {
            errors: Errors::from_launches(&readback.errors, &names, &active.settings),
            traces: Traces::default(),
        };
        let is_intact = !with_traces
            || outcome.traces.add_readback(readback, &names, (active.settings.buffer / 4) as usize);
        let damaged_channels = u64::from(readback.is_corrupt || !is_intact);
        outcome.errors.loss_counts = RecordCounts {
            samples_lost: readback.lost_sample_count,
            corrupt_channels: damaged_channels,
            ..RecordCounts::default()
        };
        drop((names, active));
        #[cfg(feature = "tracing")]
        crate::logging::emit_events(&outcome.errors, &outcome.traces);
        outcome
    }

    /// Appends `later`, the outcome of later launches.
    pub fn merge(&mut self, later: Self) {
        self.errors.merge(later.errors);
        self.traces.merge(later.traces);
    }

    /// Records an error that host code raises, in the same format as a kernel's, and returns its outcome.
    pub(crate) fn record_host_error(
        scope: &Scope,
        name: &str,
        values: &[(&str, HostValue)],
        file: &str,
        line: u32,
    ) -> Result<Self, Error> {
        if values.len() > MAX_VALUES as usize {
            return Err(Error::Invalid(format!(
                "`{name}` has {} values, but the limit is {MAX_VALUES}",
                values.len()
            )));
        }
        let fields = values.iter().map(|(field, _)| field.to_string()).collect();
        let site = Site {
            kind: SiteKind::Raise,
            name: name.to_owned(),
            fields,
            file: file.to_owned(),
            line,
            ..Site::default()
        };
        let recorder = scope.recorder();
        let table = recorder.register_sites(SiteTable::from(vec![site]), Default::default()).id;
        let mut records = Vec::new();
        encode_record(
            &mut records,
            0,
            0,
            0,
            [0; 3],
            &Vec::from_iter(values.iter().map(|(_, value)| value.as_value())),
        );
        let host_site = recorder.intern_host_site(HostSite {
            function: None,
            file: Some(file.to_owned()),
            line: Some(line),
            module: None,
        });
        let launch = Launch { table, host_site, ..Launch::default() };
        let errors = vec![LaunchErrors {
            launch,
            error_counts: vec![ErrorCount { site: 0, code: ErrorCode::None, count: 1, records }],
        }];
        let readback = Readback { errors, ..Readback::default() };
        let outcome = Self::from_readback(&readback, scope, false);
        recorder.record_readback(0, readback);
        Ok(outcome)
    }
}

/// An outcome in which a kernel reported an error.
#[derive(Clone)]
pub struct DeviceError(Box<Outcome>);

impl DeviceError {
    /// Returns the errors and warnings of the outcome.
    pub fn errors(&self) -> &Errors {
        &self.0.errors
    }

    /// Returns the whole outcome, with both its errors and its traces.
    pub fn into_outcome(self) -> Outcome {
        *self.0
    }
}

impl fmt::Display for DeviceError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.errors().fmt(formatter)
    }
}

// `main` and `unwrap` print the `Debug` format, so it is the same as `Display`.
impl fmt::Debug for DeviceError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{self}")
    }
}

impl std::error::Error for DeviceError {}
