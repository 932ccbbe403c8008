//! Builds `libkernscope.so` for embedding, because `cargo install` copies only executables.

use std::env::{var, var_os};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use cargo_metadata::Message;

fn main() {
    let output_directory = PathBuf::from(var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    let target_directory =
        var_os("KERNSCOPE_NATIVE_TARGET_DIR").map_or(output_directory.join("native"), PathBuf::from);
    let build = Command::new(var_os("CARGO").expect("cargo sets CARGO"))
        .args(["build", "--package=kernscope-native", "--profile=embedded"])
        .arg("--message-format=json-render-diagnostics")
        .args(["--target", &var("TARGET").expect("cargo sets TARGET")])
        .arg("--target-dir")
        .arg(&target_directory)
        // The outer build holds the lock of a configured `build.build-dir`.
        .env("CARGO_BUILD_BUILD_DIR", &target_directory)
        // Under clippy, the library is linted as a member of the workspace already.
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .stderr(Stdio::inherit())
        .output()
        .expect("cargo can be run");
    assert!(build.status.success(), "libkernscope.so did not build");

    let library_path = Message::parse_stream(&build.stdout[..])
        .find_map(|message| match message {
            Ok(Message::CompilerArtifact(artifact)) if artifact.target.name == "kernscope_native" => {
                artifact.filenames.into_iter().find(|path| path.extension() == Some("so"))
            }
            _ => None,
        })
        .expect("cargo reports the library's path");
    let library = std::fs::read(&library_path).expect("the library was built");
    std::fs::write(output_directory.join("libkernscope.so"), &library).expect("OUT_DIR is writable");
    println!("cargo::rustc-env=KERNSCOPE_LIBRARY_ID={:08x}{:x}", crc32fast::hash(&library), library.len());

    let dependencies =
        std::fs::read_to_string(library_path.with_extension("d")).expect("cargo writes a dep-info file");
    for source in dependencies.replace("\\ ", "\0").split_whitespace().skip(1).chain(["../../Cargo.lock"]) {
        println!("cargo::rerun-if-changed={}", source.replace('\0', " "));
    }
}
