//! Creates the module that has the automatic checks, and reports what they do not cover.

use std::borrow::Cow;
use std::collections::BTreeMap;

use kernscope_capture::Notice;
use kernscope_core::SiteTable;
use kernscope_wgsl::{CheckedShader, UncheckedOperation};
use wgpu::{Device, ShaderModule, ShaderModuleDescriptor, ShaderSource};

use crate::NoticeKind;
use crate::wgpu::device::run_in_error_scope;

/// Returns one notice for each reason, with the number of operations and their lines.
fn summarize_unchecked(name: &str, operations: &[UncheckedOperation]) -> Vec<Notice> {
    let mut lines_by_reason = BTreeMap::<_, Vec<_>>::new();
    for operation in operations {
        lines_by_reason.entry(operation.reason).or_default().push(operation.line.to_string());
    }

    let create_notice = |(reason, mut lines): (_, Vec<_>)| {
        let subject = match lines.len() {
            1 => "1 operation has".to_owned(),
            count => format!("{count} operations have"),
        };
        lines.dedup();
        let lines = lines.join(",");
        NoticeKind::Unchecked.with_message(format!("{name}:{lines}: {subject} no automatic check: {reason}"))
    };
    lines_by_reason.into_iter().map(create_notice).collect()
}

/// Returns the module of `checked` with its sites, or `None` if the source pass or the device rejected it.
pub(crate) fn create_checked_module(
    device: &Device,
    name: &str,
    checked: Result<CheckedShader, String>,
) -> (Option<(ShaderModule, SiteTable)>, Vec<Notice>) {
    let created = checked.and_then(|CheckedShader { module, table, unchecked }| {
        let descriptor =
            ShaderModuleDescriptor { label: Some(name), source: ShaderSource::Naga(Cow::Owned(module)) };
        match run_in_error_scope(device, || device.create_shader_module(descriptor)) {
            (module, None) => Ok((Some((module, table)), summarize_unchecked(name, &unchecked))),
            (_, Some(error)) => Err(Vec::from_iter(error.to_string().split_whitespace()).join(" ")),
        }
    });
    created.unwrap_or_else(|reason| {
        let message = format!("{name} runs without automatic checks, which could not be added: {reason}");
        (None, vec![NoticeKind::Uninstrumented.with_message(message)])
    })
}
