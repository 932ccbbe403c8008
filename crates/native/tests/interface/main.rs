//! Generates `include/interface.h`, and checks that the checked-in file is current.

mod disabled;

use std::path::Path;

fn run_cbindgen(root: &Path) -> String {
    let config = cbindgen::Config::from_file(root.join("cbindgen.toml")).unwrap();
    let builder = cbindgen::Builder::new().with_config(config).with_src(root.join("src/c_api/mod.rs"));
    let mut header = Vec::new();
    builder.generate().unwrap().write(&mut header);
    String::from_utf8(header).unwrap()
}

#[test]
fn checked_in_header_matches_generated_header() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let generated = disabled::add_disabled_definitions(&run_cbindgen(root)).unwrap_or_else(|name| {
        panic!("`{name}` has no definition for disabled instrumentation; add it to `BODIES` in disabled.rs")
    });

    let header_path = root.join("include/interface.h");
    if std::env::var_os("UPDATE").is_some() {
        std::fs::write(&header_path, &generated).unwrap();
    }
    assert_eq!(std::fs::read_to_string(header_path).unwrap(), generated);
}

#[test]
fn function_without_a_disabled_definition_is_rejected() {
    let header =
        run_cbindgen(Path::new(env!("CARGO_MANIFEST_DIR"))).replace("kernscope_poll(", "kernscope_added(");
    assert_eq!(disabled::add_disabled_definitions(&header), Err("kernscope_added".to_owned()));
}
