//! Joins the page's JavaScript modules into one script.

macro_rules! include_modules {
    ($($name:literal),*) => { [$(include_str!(concat!("../../../page/", $name, ".js"))),*] };
}

/// Each follows the modules that it imports.
const MODULES: &[&str] = &include_modules!(
    "data",
    "dom",
    "routes",
    "format",
    "bars",
    "references",
    "header",
    "work_item_map",
    "launch_chart",
    "findings",
    "source",
    "time_axis",
    "command_details",
    "track_view",
    "timeline",
    "query",
    "item_traces",
    "main"
);

/// The modules share one scope here, so each top-level name must be unique, and each import must be on one line.
pub fn bundle_modules() -> String {
    let lines = MODULES.iter().flat_map(|module| module.lines()).filter(|line| !line.starts_with("import "));
    lines.flat_map(|line| [line.strip_prefix("export ").unwrap_or(line), "\n"]).collect()
}
