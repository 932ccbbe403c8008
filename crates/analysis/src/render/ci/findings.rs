//! The findings of every kind as one list.

use kernscope_core::{ErrorFinding, HostSite};

use crate::render::labels::format_process;
use crate::render::text::{ColorMode, Escaped, format_findings};
use crate::{FaultFinding, ProcessSummary, Report};

#[derive(Default)]
pub(super) struct Location<'a> {
    pub file: Option<&'a str>,
    pub line: Option<u32>,
    pub function: Option<&'a str>,
}

impl<'a> From<&'a HostSite> for Location<'a> {
    fn from(site: &'a HostSite) -> Self {
        Self { file: site.file.as_deref(), line: site.line, function: site.function.as_deref() }
    }
}

/// Whether a finding is about the program's code, or about how far the run can be trusted.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Subject {
    Code,
    Run,
}

pub(super) struct Finding<'a> {
    pub subject: Subject,
    /// The finding's list in the JSON report.
    pub category: &'static str,
    pub name: String,
    pub location: Location<'a>,
    pub count: u64,
    /// Its paragraph in the text report.
    pub text: String,
    pub is_failure: bool,
}

fn locate_error(error: &ErrorFinding) -> Location<'_> {
    let function = error.kernel.as_deref().or(error.site.function.as_deref());
    Location { file: Some(&error.site.file), line: Some(error.site.line), function }
}

fn locate_fault(fault: &FaultFinding) -> Location<'_> {
    let cause = fault.get_cause().map(|cause| &cause.event);
    match fault.location.as_ref().filter(|location| location.file.is_some()) {
        Some(location) => Location {
            file: location.file.as_deref(),
            line: location.line,
            function: cause.and_then(|cause| cause.name.as_deref()),
        },
        None => {
            let observer_site = fault.observer.as_ref().map(|observer| &observer.host_site);
            cause
                .map(|cause| &cause.host_site)
                .or(observer_site)
                .map(|site| Location::from(&**site))
                .unwrap_or_default()
        }
    }
}

/// Returns a finding if `process` crashed or was killed.
fn check_process<'a>(process: &ProcessSummary) -> Option<Finding<'a>> {
    let signal = process.exit_status.map(|signal| format!(" ({signal})")).unwrap_or_default();
    (!process.finished && !process.is_running).then(|| Finding {
        subject: Subject::Run,
        category: "processes",
        name: "did-not-finish".to_owned(),
        location: Location::default(),
        count: 1,
        text: format!(
            "`{}`, {}, did not finish{signal}",
            Escaped(&process.program),
            format_process(process.pid, process.rank)
        ),
        is_failure: true,
    })
}

/// `is_failure` is called with a report of one finding. A hang and a process that did not finish always fail.
pub(super) fn list_findings<'a>(
    report: &'a Report,
    is_failure: impl Fn(&Report) -> bool,
) -> Vec<Finding<'a>> {
    let mut findings = Vec::new();
    macro_rules! add_findings {
        ($list:ident, $subject:ident, $describe:expr) => {
            for (finding, (name, location, count)) in
                report.$list.iter().zip(report.$list.iter().map($describe))
            {
                let single = Report { $list: vec![finding.clone()], ..Report::default() };
                findings.push(Finding {
                    subject: Subject::$subject,
                    category: stringify!($list),
                    name,
                    location,
                    count,
                    text: format_findings(&single, 1, ColorMode::PLAIN).to_string().trim_end().to_owned(),
                    is_failure: is_failure(&single) || !single.hangs.is_empty(),
                });
            }
        };
    }

    add_findings!(faults, Code, |fault| (fault.status.clone(), locate_fault(fault), 1));
    add_findings!(errors, Code, |error| (error.described.name.clone(), locate_error(error), error.count));
    add_findings!(hangs, Code, |hang| (
        format!("hang/{}", hang.cause.as_str()),
        (&*hang.host_site).into(),
        1
    ));
    add_findings!(failures, Code, |failure| (
        failure.status.to_string(),
        (&*failure.host_site).into(),
        failure.count
    ));
    add_findings!(misuse, Code, |misuse| (misuse.name.clone(), (&*misuse.host_site).into(), misuse.count));
    add_findings!(leaks, Code, |leak| (
        format!("leak/{}", leak.object),
        (&*leak.host_site).into(),
        leak.count
    ));
    add_findings!(handled, Run, |error| (error.described.name.clone(), locate_error(error), error.count));
    add_findings!(suppressed, Run, |finding| (finding.name.clone(), Location::default(), finding.count));
    add_findings!(notices, Run, |notice| (notice.kind.label().to_owned(), Location::default(), 1));
    findings.extend(report.processes.iter().filter_map(check_process));
    findings
}
