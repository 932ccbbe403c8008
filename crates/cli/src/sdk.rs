//! `kernscope sdk`: the files that a C, C++, CUDA or HIP program builds against.

use std::path::Path;

use anyhow::{Context, Result};
use kernscope_core::Catalog;
use kernscope_core::layout::PROTOCOL_VERSION;

use crate::embedded::{LIBRARY, generate_header, write_atomically};

pub fn write_files(output_directory: &Path, catalog: &Catalog) -> Result<()> {
    let soname = format!("libkernscope.so.{PROTOCOL_VERSION}");
    let substitute_version =
        |text: &str| text.replace("@VERSION@", env!("CARGO_PKG_VERSION")).replace("@SONAME@", &soname);
    let files = [
        ("include/kernscope.h", generate_header(catalog)),
        ("lib/pkgconfig/kernscope.pc", substitute_version(include_str!("../sdk/kernscope.pc"))),
        (
            "lib/cmake/kernscope/kernscope-config.cmake",
            substitute_version(include_str!("../sdk/kernscope-config.cmake")),
        ),
    ];
    files
        .iter()
        .try_for_each(|(name, text)| write_atomically(&output_directory.join(name), text.as_bytes()))?;
    write_atomically(&output_directory.join("lib").join(&soname), LIBRARY)?;

    let link = output_directory.join("lib/libkernscope.so");
    std::fs::remove_file(&link).ok();
    std::os::unix::fs::symlink(&soname, &link).with_context(|| format!("cannot write {}", link.display()))
}
