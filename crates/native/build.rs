use kernscope_core::layout::PROTOCOL_VERSION;

fn main() {
    // The library starts threads and registers exit handlers and callbacks, so it must never be unloaded.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete,-soname,libkernscope.so.{PROTOCOL_VERSION}");
}
