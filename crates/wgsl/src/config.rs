//! The pass's settings.

use kernscope_core::{Catalog, Checks};

/// The inputs of [`crate::instrument_shader`] other than the shader source.
pub struct Config<'a> {
    /// The bind group index of the channel.
    pub group: u32,
    /// The error catalog, whose codes become `KS_ERROR_<name>` constants in the shader.
    pub catalog: &'a Catalog,
    /// The stages known so far, indexed by stage number.
    pub stages: &'a mut Vec<String>,
    /// Whether the device lets a vertex shader write to storage.
    pub has_vertex_writable_storage: bool,
    /// The automatic checks to add.
    pub checks: Checks,
    /// Whether the device has 64-bit integers, without which the bits of an `f64` cannot be read.
    pub has_int64: bool,
}
