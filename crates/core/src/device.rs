//! The device code that the C family shares, as text.

use crate::layout::CONSTANTS;
use crate::{Catalog, ScalarType, SiteKind};

/// The definitions of the instrumentation macros when instrumentation is disabled.
pub const DISABLED_MACROS: &str = include_str!("../device/macros_disabled.h");

macro_rules! embed_headers {
    ($($name:literal)*) => {
        [$(($name, include_str!(concat!("../device/", $name)))),*]
    };
}

const HEADERS: &[(&str, &str)] = &embed_headers! {
    "channel.h" "macros_disabled.h" "macros_enabled.h" "gpu_errors.h" "gpu_intrinsics.h" "gpu_launch.h" "gpu_thread.h"
    "gpu_traces.h" "registry.h" "root.h" "values.h"
};

/// Every constant shared by device code and the host, by name.
pub fn list_constants() -> impl Iterator<Item = (String, u32)> {
    let types = ScalarType::ALL.map(|scalar| (format!("TYPE_{scalar:?}").to_uppercase(), scalar as u32));
    let kinds = SiteKind::MACROS.map(|(macro_name, kind)| (macro_name.replace("KS_", "KIND_"), kind as u32));
    CONSTANTS.iter().map(|&(name, value)| (name.to_owned(), value)).chain(types).chain(kinds)
}

/// `text`, with each `#include` of a file in `device/` replaced by that file. `interface` is the C interface.
pub fn expand_includes(text: &str, interface: &str) -> String {
    let expand_line =
        |line: &str| match line.trim().strip_prefix("#include \"").and_then(|rest| rest.strip_suffix('"')) {
            Some("constants.h") => {
                list_constants().map(|(name, value)| format!("#define KS_{name} {value}u\n")).collect()
            }
            Some("interface.h") => interface.to_owned(),
            name => HEADERS
                .iter()
                .find(|header| Some(header.0) == name)
                .map_or(line, |header| header.1)
                .to_owned(),
        };
    text.split_inclusive('\n').map(expand_line).collect()
}

/// The layout's constants, then the functions that write to a channel. The top of `device/channel.h` lists
/// what a back end defines first.
pub fn generate_channel_code() -> String {
    expand_includes("#include \"constants.h\"\n#include \"channel.h\"\n", "")
}

/// A `#define` for each of the catalog's codes.
pub fn generate_catalog_defines(catalog: &Catalog) -> String {
    catalog.constants().map(|(name, code)| format!("#define {name} {code}\n")).collect()
}

/// `kernscope.h`. Device code alone needs no `interface`.
pub fn generate_header(interface: &str, catalog: &Catalog) -> String {
    expand_includes(include_str!("../device/kernscope.h"), interface) + &generate_catalog_defines(catalog)
}
