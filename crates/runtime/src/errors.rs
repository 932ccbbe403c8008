//! The errors that kernels reported, as Rust values.

use std::fmt;

use kernscope_analysis::render::text::{self, ColorMode};
use kernscope_capture::{NameTable, Notice, RecordCounts};
use kernscope_core::{ErrorAggregator, ErrorFinding, LaunchErrors, Sample, Settings, Severity, Value};
use serde::de::DeserializeOwned;

use crate::DecodeError;
use crate::handling::UnhandledCounts;

/// Errors and warnings, grouped by site, code and kernel. `Display` prints them in the format of the command's report.
#[derive(Clone, Debug, Default)]
pub struct Errors {
    aggregator: ErrorAggregator,
    pub(crate) unhandled_counts: UnhandledCounts,
    pub(crate) loss_counts: RecordCounts,
    pub(crate) channel_notices: Vec<Notice>,
}

impl Errors {
    pub(crate) fn from_launches(launches: &[LaunchErrors], names: &NameTable, settings: &Settings) -> Self {
        let mut aggregator = ErrorAggregator::new(settings.keep);
        for errors in launches {
            if let Some(table) = names.get_site_table(errors.launch.table) {
                aggregator.add_errors(
                    errors,
                    1,
                    names.resolve_origin(&errors.launch),
                    table,
                    &settings.catalog,
                );
            }
        }
        let first_launch = launches.iter().map(|errors| errors.launch.number).min().unwrap_or(0);
        Self {
            unhandled_counts: UnhandledCounts::new(aggregator.findings(), first_launch),
            aggregator,
            ..Self::default()
        }
    }

    /// Appends `later`, the errors of later launches.
    pub fn merge(&mut self, later: Self) {
        self.loss_counts += later.loss_counts;
        self.unhandled_counts.merge(later.unhandled_counts);
        for notice in later.channel_notices {
            if !self.channel_notices.contains(&notice) {
                self.channel_notices.push(notice);
            }
        }
        if self.any() { self.aggregator.merge(later.aggregator) } else { self.aggregator = later.aggregator }
    }

    /// Whether there is any error or warning.
    pub fn any(&self) -> bool {
        !self.kinds().is_empty()
    }

    /// Whether there is an error that is not a warning, or errors may have been lost.
    pub fn is_failure(&self) -> bool {
        self.loss_counts.corrupt_channels > 0
            || self.channel_notices.iter().any(|notice| notice.kind.can_hide_errors())
            || self.kinds().iter().any(|kind| !kind.is_warning())
    }

    /// Returns the exact number of errors and warnings, including those with no sample record.
    pub fn count(&self) -> u64 {
        self.kinds().iter().map(|kind| kind.count).sum()
    }

    /// Returns the exact number of errors and warnings named `name`. The name of a check or assert is its condition.
    pub fn count_of(&self, name: &str) -> u64 {
        self.kinds().iter().filter(|kind| kind.described.name == name).map(|kind| kind.count).sum()
    }

    /// Returns the largest value that `KS_RAISE_MAX` was given for the error `name`, sampled or not.
    pub fn get_maximum(&self, name: &str) -> Option<u64> {
        self.kinds().iter().filter(|kind| kind.described.name == name).filter_map(|kind| kind.maximum).max()
    }

    /// Returns the formatted notices about lost or incomplete records.
    pub fn notices(&self) -> impl Iterator<Item = String> {
        self.loss_counts
            .list_notices()
            .chain(self.channel_notices.iter().cloned())
            .map(|notice| text::format_notice(&notice, ColorMode::PLAIN).to_string())
    }

    /// Returns one finding for each combination of site, code and kernel.
    pub fn kinds(&self) -> &[ErrorFinding] {
        self.aggregator.findings()
    }

    /// Returns the element of [`Self::records`] at `index`, without iterating over the earlier records.
    pub fn record(&self, mut index: usize) -> Option<ErrorRecord<'_>> {
        self.kinds().iter().find_map(|kind| {
            let sample = kind.samples.get(index);
            index = index.saturating_sub(kind.samples.len());
            Some(ErrorRecord { kind, sample: sample? })
        })
    }

    /// Returns the sample records, ordered by kind, launch, then work item.
    pub fn records(&self) -> impl Iterator<Item = ErrorRecord<'_>> {
        self.kinds()
            .iter()
            .flat_map(|kind| kind.samples.iter().map(move |sample| ErrorRecord { kind, sample }))
    }
}

impl fmt::Display for Errors {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let errors = self.kinds().iter().map(|kind| text::format_error(kind, ColorMode::PLAIN).to_string());
        let parts: Vec<_> = errors.chain(self.notices()).collect();
        formatter
            .write_str(if parts.is_empty() { "no errors".to_owned() } else { parts.join("\n") }.trim_end())
    }
}

/// One occurrence of an error.
#[derive(Clone, Copy, Debug)]
pub struct ErrorRecord<'a> {
    /// The data common to all records of this site: name, source location, severity, help text and count.
    pub kind: &'a ErrorFinding,
    /// The launch, work item and values of this occurrence.
    pub sample: &'a Sample,
}

impl<'a> ErrorRecord<'a> {
    /// Returns the error's name. The name of a check or assert is its condition.
    pub fn name(&self) -> &'a str {
        &self.kind.described.name
    }

    /// Returns the severity from the catalog.
    pub fn severity(&self) -> Severity {
        self.kind.described.severity
    }

    /// Returns the number of the launch that reported the error, if it is known.
    pub fn launch(&self) -> Option<u64> {
        self.sample.origin.launch
    }

    /// Returns the global id of the work item that reported the error.
    pub fn work_item(&self) -> [u64; 3] {
        self.sample.work_item
    }

    /// Returns each field's name and value.
    pub fn values(&self) -> impl Iterator<Item = (&'a str, Value<'a>)> + use<'a> {
        self.kind.described.fields.iter().map(String::as_str).zip(self.sample.values())
    }

    /// Returns the value of the field named `field`, or `None` if the record has no such field.
    pub fn get(&self, field: &str) -> Option<Value<'a>> {
        self.values().find(|(name, _)| *name == field).map(|(_, value)| value)
    }

    /// Deserializes the record into `T`: a struct, a tuple, or an enum with a variant named after the error. Struct
    /// fields are matched by name, and tuple fields by position.
    pub fn decode<T: DeserializeOwned>(&self) -> Result<T, DecodeError> {
        crate::decode::decode_record(self.name(), self.values())
    }
}
