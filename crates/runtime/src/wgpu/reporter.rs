//! Per-device set-up.

use std::ops::Deref;
use std::sync::Arc;

use wgpu::{BindGroupLayout, BufferBindingType, BufferUsages, Features, ShaderStages};

use crate::wgpu::backend::WgpuBackend;
use crate::wgpu::device::{TIMESTAMP_FEATURES, create_buffer, run_in_error_scope};
use crate::{Error, Reports, Scope};

/// Options for [`Reporter::with_options`].
#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// Whether instrumentation is enabled. If `false`, shaders are plain WGSL with no added binding, and report
    /// nothing.
    pub forms: bool,
    /// The index of the channel's bind group. The default is 3.
    pub group: u32,
}

impl Default for Options {
    fn default() -> Self {
        Self { forms: true, group: 3 }
    }
}

/// Creates instrumented shaders for one device, and holds their results. It dereferences to [`Reports`].
#[derive(Clone)]
pub struct Reporter {
    pub(crate) reports: Arc<Reports<WgpuBackend>>,
    pub(crate) options: Options,
    layout: Option<BindGroupLayout>,
}

impl Deref for Reporter {
    type Target = Reports;

    fn deref(&self) -> &Reports {
        &*self.reports
    }
}

/// The channel is visible to each shader stage in which the device allows two writable storage buffers. No device query
/// reports this for fragment shaders, so each stage is probed by creating a layout.
fn create_channel_layout(device: &wgpu::Device) -> Result<BindGroupLayout, Error> {
    let try_layout = |visibility| {
        let storage = BufferBindingType::Storage { read_only: false };
        let entries =
            Vec::from_iter((0..).zip([storage, storage, BufferBindingType::Uniform]).map(|(binding, ty)| {
                let ty = wgpu::BindingType::Buffer { ty, has_dynamic_offset: false, min_binding_size: None };
                wgpu::BindGroupLayoutEntry { binding, visibility, ty, count: None }
            }));
        let descriptor = wgpu::BindGroupLayoutDescriptor { label: Some("kernscope"), entries: &entries };
        run_in_error_scope(device, || device.create_bind_group_layout(&descriptor))
    };
    let optional = [ShaderStages::FRAGMENT, ShaderStages::VERTEX];
    let allowed = optional.into_iter().filter(|&stage| try_layout(stage).1.is_none());

    match try_layout(allowed.fold(ShaderStages::COMPUTE, |all, stage| all | stage)) {
        (layout, None) => Ok(layout),
        (_, Some(error)) => Err(Error::Channel(format!("the device cannot bind a channel: {error}"))),
    }
}

impl Reporter {
    /// The device features that are required for dispatches to have timestamps in a capture.
    pub const TIMES: Features = TIMESTAMP_FEATURES;

    /// Creates a reporter for `device` and its `queue`, with the default [`Options`].
    pub fn new(scope: &Scope, device: &wgpu::Device, queue: &wgpu::Queue) -> Result<Self, Error> {
        Self::with_options(scope, device, queue, Options::default())
    }

    /// Creates a reporter with `options`. Returns `Err` if the device cannot bind the channel at `options.group`.
    pub fn with_options(
        scope: &Scope,
        device: &wgpu::Device,
        queue: &wgpu::Queue,
        options: Options,
    ) -> Result<Self, Error> {
        let (group, max_bind_groups) = (options.group, device.limits().max_bind_groups);
        if options.forms && group >= max_bind_groups {
            let remedy = "raise that limit, or choose a lower `Options::group`";
            return Err(Error::Invalid(format!(
                "the channel uses bind group {group}, but the device's max_bind_groups is {max_bind_groups}; {remedy}"
            )));
        }
        let layout = options.forms.then(|| create_channel_layout(device)).transpose()?;
        let failure_buffer = create_buffer(device, 4, BufferUsages::STORAGE | BufferUsages::COPY_DST);
        let reports = Arc::new(Reports::new(scope, WgpuBackend::new(scope, device, queue, failure_buffer)));
        Ok(Self { reports, options, layout })
    }

    /// Returns the channel's bind group layout, for index [`Options::group`] of an explicit pipeline layout. `None` if
    /// instrumentation is disabled.
    pub fn layout(&self) -> Option<&BindGroupLayout> {
        self.layout.as_ref()
    }
}
