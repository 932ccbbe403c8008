//! `libkernscope.so`: the OpenCL loader layer behind `kernscope run`, and the C interface.

mod c_api;
mod intercept;
