//! A device with its queue, and the calls that may fail on it.

use wgpu::{Buffer, BufferUsages, Features};

use crate::Scope;

pub(crate) const TIMESTAMP_FEATURES: Features =
    Features::TIMESTAMP_QUERY.union(Features::TIMESTAMP_QUERY_INSIDE_PASSES);

pub(crate) struct GpuDevice {
    pub scope: Scope,
    pub device: wgpu::Device,
    pub queue: wgpu::Queue,
    /// The buffer that shaders bind as `ks_failed`.
    pub failure_buffer: wgpu::Buffer,
    pub has_timestamps: bool,
}

/// Returns the result of `create`, and any wgpu error that it caused. The program's error handler is not called.
pub(crate) fn run_in_error_scope<T>(
    device: &wgpu::Device,
    create: impl FnOnce() -> T,
) -> (T, Option<wgpu::Error>) {
    let scopes = [wgpu::ErrorFilter::OutOfMemory, wgpu::ErrorFilter::Validation]
        .map(|filter| device.push_error_scope(filter));
    let resource = create();
    (
        resource,
        scopes
            .into_iter()
            .rev()
            .fold(None, |captured_error, scope| pollster::block_on(scope.pop()).or(captured_error)),
    )
}

pub(crate) fn create_buffer(device: &wgpu::Device, bytes: usize, usage: BufferUsages) -> Buffer {
    device.create_buffer(&wgpu::BufferDescriptor {
        label: Some("kernscope"),
        size: bytes as u64,
        usage,
        mapped_at_creation: false,
    })
}
