//! Generates the inline definition that each function of the C interface has with instrumentation disabled.

use std::fmt::Write;

const DISABLED_MACROS: &str = include_str!("../../../core/device/macros_disabled.h");
const SUPPORT_CODE: &str = include_str!("../../include/disabled_support.h");

/// Each body, and the functions that have it, without `kernscope_`. There is no default, because a function that does
/// the program's own work must not succeed without doing it.
const BODIES: &[(&str, &str)] = &[
    ("", "declare_protocol declare_removed_test print gpu_register_unit gpu_unregister_unit gpu_end_launch"),
    ("return 0;", "select set_asserts shows capacity poll any count records clear raise mark_handled get_maximum"),
    ("return 0;", "gpu_bind gpu_prepare_reset host_phase host_report host_has_error"),
    ("return 0;", "set_checks opencl_set_argument_size"),
    ("return -1;", "get_record gpu_event_info opencl_event_info"),
    ("return NULL;", "gpu_begin_launch host_root"),
    ("return ks_get_empty_channel();", "gpu host"),
    (r#"return "instrumentation is disabled; define KERNSCOPE to learn more";"#, "last_error"),
    ("return channel == ks_get_empty_channel() ? 0 : ks_call_opencl(ks_cl_finish, channel);", "wait"),
    ("return ks_call_opencl(ks_cl_retain_queue, queue) ? NULL : (kernscope_channel *)queue;", "opencl_open"),
    ("ks_call_opencl(ks_cl_release_queue, channel);", "opencl_close"),
    ("return ks_build_program(context, source, options);", "opencl_build"),
    ("ks_call_opencl(ks_cl_release_program, program);", "opencl_free_program"),
    (
        "return program ? (kernscope_kernel *)ks_cl_create_kernel(ks_get_opencl_handle(program), name, NULL) : NULL;",
        "opencl_kernel",
    ),
    ("return ks_get_opencl_handle(kernel);", "opencl_handle"),
    ("ks_call_opencl(ks_cl_release_kernel, kernel);", "opencl_free_kernel"),
    (
        "if (!channel || !kernel) return -1;
    return ks_cl_enqueue_kernel(ks_get_opencl_handle(channel), ks_get_opencl_handle(kernel), dimensions, offset, global,
                                local, wait_count, wait_list, event) ? -1 : 0;",
        "opencl_launch",
    ),
];

fn get_last_identifier(text: &str) -> &str {
    text.rsplit([' ', '*']).next().unwrap()
}

/// Returns the definition for `prototype`, or the function's name if it is not in `BODIES`.
fn define_function(prototype: &str) -> Result<String, String> {
    let prototype = Vec::from_iter(prototype.split_whitespace()).join(" ");
    let (head, parameters) = prototype.trim_end_matches(')').split_once('(').unwrap();
    let name = get_last_identifier(head);
    let has_name = |names: &str| names.split(' ').any(|other| name.strip_prefix("kernscope_") == Some(other));
    let (body, _) = BODIES.iter().find(|(_, names)| has_name(names)).ok_or(name)?;

    let parameter_names = parameters.split(", ").map(get_last_identifier).filter(|&name| name != "void");
    let discards = Vec::from_iter(parameter_names.map(|name| format!("(void){name};"))).join(" ");
    let lines = [discards.as_str(), body].into_iter().filter(|line| !line.is_empty());
    Ok(format!("KS_DISABLED_INLINE_ {prototype} {{\n    {}\n}}\n", Vec::from_iter(lines).join("\n    ")))
}

/// Returns cbindgen's `header` with its prototypes made conditional, or the name of a function that has no body.
pub fn add_disabled_definitions(header: &str) -> Result<String, String> {
    let (types, functions) = header.split_at(header.find("#ifdef __cplusplus\nextern \"C\" {").unwrap());
    let mut output = format!("{types}#if !defined(KS_DISABLED_)\n\n{functions}\n#else\n\n");

    output += "#define KS_DISABLED_MACROS_TEXT_";
    for line in DISABLED_MACROS.replace("\\\n", "").lines().filter(|line| !line.starts_with("/*")) {
        write!(output, " \\\n    {:?}", Vec::from_iter(line.split_whitespace()).join(" ") + "\n").unwrap();
    }
    output += &format!("\n\n{SUPPORT_CODE}\n");

    let is_code =
        |line: &&str| !line.trim_start().starts_with(['/', '*', '#', '}']) && !line.starts_with("extern");
    for prototype in Vec::from_iter(functions.lines().filter(is_code)).join(" ").trim().split_terminator(';')
    {
        output += &define_function(prototype)?;
    }
    Ok(output + "\n#endif\n")
}
