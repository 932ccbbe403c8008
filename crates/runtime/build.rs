//! Compiles the device code that CUDA and HIP run, for host threads.

fn main() {
    let source =
        std::path::Path::new(&std::env::var_os("OUT_DIR").expect("cargo sets OUT_DIR")).join("threads.c");
    let text = kernscope_core::device::expand_includes(include_str!("src/host/threads.c"), "");
    std::fs::write(&source, text).expect("OUT_DIR is writable");
    // Strict aliasing is disabled because the channel's 32-bit words are also read as 64-bit keys and addresses.
    cc::Build::new()
        .file(source)
        .std("gnu11")
        .flag("-fno-strict-aliasing")
        .opt_level(2)
        .compile("kernscope_threads");
    println!("cargo::rerun-if-changed=src/host/threads.c");
}
