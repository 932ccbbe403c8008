//! JUnit XML, with one test case for the summary and one for each finding.

use std::io::{self, Write};

use quick_xml::Writer;
use quick_xml::events::{BytesDecl, BytesText, Event};
use rustc_hash::FxHashMap;

use super::findings::{Finding, list_findings};
use crate::Report;
use crate::render::text::{Escaped, format_summary};

/// Escapes the characters that XML 1.0 cannot hold, even as references.
fn escape_text(text: &str) -> String {
    let lines = Vec::from_iter(text.lines().map(|line| Escaped(line).to_string()));
    lines.join("\n").replace('\u{fffe}', "\\u{fffe}").replace('\u{ffff}', "\\u{ffff}")
}

/// The name has no count, pid or directory, so that it is the same in the next run.
fn format_case_name(finding: &Finding) -> String {
    let location = &finding.location;
    let mut name = finding.name.clone();
    name.extend(location.function.map(|function| format!(" in {function}")));
    name.extend(location.file.and_then(|path| path.rsplit('/').next()).map(|file| format!(" at {file}")));
    name.extend(location.file.and(location.line).map(|line| format!(":{line}")));
    name
}

/// `failure_type` is `None` for a case that passes.
fn write_case(
    writer: &mut Writer<impl Write>,
    [category, name, text]: [&str; 3],
    failure_type: Option<&str>,
) -> io::Result<()> {
    let text = escape_text(text);
    let case = writer
        .create_element("testcase")
        .with_attributes([("classname", &*format!("kernscope.{category}")), ("name", &escape_text(name))]);
    case.write_inner_content(|writer| {
        let element = match failure_type {
            Some(failure_type) => writer.create_element("failure").with_attributes([
                ("type", &*escape_text(failure_type)),
                ("message", text.lines().next().unwrap_or_default()),
            ]),
            None => writer.create_element("system-out"),
        };
        element.write_text_content(BytesText::new(&text)).map(drop)
    })?;
    Ok(())
}

fn write_cases(writer: &mut Writer<impl Write>, report: &Report, findings: &[Finding]) -> io::Result<()> {
    write_case(writer, ["run", "summary", &format_summary(report)], None)?;

    // CI systems merge cases that have the same name.
    let mut name_counts = FxHashMap::<String, u64>::default();
    for finding in findings {
        let mut name = format_case_name(finding);
        let name_count = *name_counts.entry(name.clone()).and_modify(|count| *count += 1).or_insert(1);
        name.extend((name_count > 1).then(|| format!(" ({name_count})")));
        write_case(
            writer,
            [finding.category, &name, &finding.text],
            finding.is_failure.then_some(&finding.name),
        )?;
    }
    Ok(())
}

/// `is_failure` is called with a report of one finding, and returns whether its test case fails.
pub fn write_junit(
    mut out: impl Write,
    report: &Report,
    is_failure: impl Fn(&Report) -> bool,
) -> io::Result<()> {
    let findings = list_findings(report, is_failure);
    let case_count = (findings.len() + 1).to_string();
    let failure_count = findings.iter().filter(|finding| finding.is_failure).count().to_string();
    let program = report.command.first().and_then(|path| path.rsplit('/').next()).unwrap_or("kernscope");
    let counts = [("tests", &*case_count), ("failures", &failure_count), ("errors", "0")];

    let mut writer = Writer::new_with_indent(&mut out, ' ', 2);
    writer.write_event(Event::Decl(BytesDecl::new("1.0", Some("UTF-8"), None)))?;
    writer.create_element("testsuites").with_attributes(counts).write_inner_content(|writer| {
        let suite = writer.create_element("testsuite").with_attribute(("name", &*escape_text(program)));
        suite
            .with_attributes(counts)
            .write_inner_content(|writer| write_cases(writer, report, &findings))
            .map(drop)
    })?;
    writeln!(out)
}
