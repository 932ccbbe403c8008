fn main() {
    // The OpenCL layer looks for this name, to know that the selection can change after a program is built.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libkernscope-python.so");
}
