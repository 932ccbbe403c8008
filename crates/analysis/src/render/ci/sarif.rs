//! SARIF 2.1.0. A finding in the code is a result, and one about the run is a notification.

use std::io::{self, Write};

use indexmap::IndexSet;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::findings::{Finding, Location, Subject, list_findings};
use crate::Report;
use crate::render::text::format_summary;

const SCHEMA: &str =
    "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json";
/// All but the unreserved characters of RFC 3986 and the path separator.
const ENCODED_CHARACTERS: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~').remove(b'/');

fn serialize_locations(location: &Location) -> Value {
    let mut object = json!({});
    if let Some(path) = location.file.filter(|path| !path.is_empty()) {
        let scheme = if path.starts_with('/') { "file://" } else { "" };
        let uri = format!("{scheme}{}", utf8_percent_encode(path, ENCODED_CHARACTERS));
        object["physicalLocation"] = json!({ "artifactLocation": { "uri": uri } });
        if let Some(line) = location.line.filter(|&line| line > 0) {
            object["physicalLocation"]["region"] = json!({ "startLine": line });
        }
    }
    if let Some(function) = location.function {
        object["logicalLocations"] = json!([{ "name": function, "kind": "function" }]);
    }
    if object == json!({}) { json!([]) } else { json!([object]) }
}

/// A viewer takes square brackets for a link, and braces for a placeholder (sections 3.11.5 and 3.11.6).
fn serialize_message(text: &str) -> Value {
    json!({ "text": text.replace('{', "{{").replace('}', "}}").replace("](", "] (") })
}

fn get_level(finding: &Finding) -> &'static str {
    if finding.is_failure { "error" } else { "warning" }
}

/// `is_failure` is called with a report of one finding, and returns whether its level is `error`.
pub fn write_sarif(
    mut out: impl Write,
    report: &Report,
    is_failure: impl Fn(&Report) -> bool,
) -> io::Result<()> {
    let findings = list_findings(report, is_failure);
    let (results, notifications): (Vec<_>, Vec<_>) =
        findings.iter().partition(|finding| finding.subject == Subject::Code);
    let is_successful = !notifications.iter().any(|finding| finding.is_failure);

    let mut rule_ids = IndexSet::new();
    let results = Vec::from_iter(results.into_iter().map(|finding| {
        json!({
            "ruleId": finding.name,
            "ruleIndex": rule_ids.insert_full(&finding.name).0,
            "level": get_level(finding),
            "message": serialize_message(&finding.text),
            "locations": serialize_locations(&finding.location),
            "occurrenceCount": finding.count.max(1),
            "properties": { "category": finding.category },
        })
    }));
    let notifications = Vec::from_iter(notifications.into_iter().map(|finding| {
        json!({ "descriptor": { "id": finding.name }, "level": get_level(finding), "message": serialize_message(&finding.text) })
    }));

    let rules = Vec::from_iter(rule_ids.iter().map(|id| json!({ "id": id })));
    let run = json!({
        "tool": { "driver": { "name": "Kernscope", "version": env!("CARGO_PKG_VERSION"), "rules": rules } },
        "invocations": [{ "executionSuccessful": is_successful, "toolExecutionNotifications": notifications }],
        "results": results,
        "properties": { "summary": format_summary(report) },
    });
    serde_json::to_writer(&mut out, &json!({ "$schema": SCHEMA, "version": "2.1.0", "runs": [run] }))?;
    writeln!(out)
}
