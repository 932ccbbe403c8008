//! Plain wgpu setup code, independent of Kernscope.

use wgpu::{Buffer, BufferUsages, Device, Features, Queue};

use crate::Result;

/// Opens the first device, with the subset of `optional_features` that it supports.
pub fn first_device(optional_features: Features) -> Result<(Device, Queue)> {
    let instance = wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle_from_env());
    let adapter = pollster::block_on(instance.request_adapter(&Default::default()))?;
    let descriptor = wgpu::DeviceDescriptor {
        required_features: adapter.features() & optional_features,
        ..Default::default()
    };
    Ok(pollster::block_on(adapter.request_device(&descriptor))?)
}

pub fn buffer(device: &Device, word_count: usize, usage: BufferUsages) -> Buffer {
    device.create_buffer(&wgpu::BufferDescriptor {
        label: None,
        size: 4 * word_count as u64,
        usage,
        mapped_at_creation: false,
    })
}

/// Creates a compute pipeline with an automatic layout, and a bind group 0 that binds `buffers`.
pub fn pipeline(
    device: &Device,
    module: &wgpu::ShaderModule,
    entry: &str,
    buffers: &[&Buffer],
) -> (wgpu::ComputePipeline, wgpu::BindGroup) {
    let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
        label: None,
        layout: None,
        module,
        entry_point: Some(entry),
        compilation_options: Default::default(),
        cache: None,
    });
    let entries = (0..)
        .zip(buffers)
        .map(|(binding, buffer)| wgpu::BindGroupEntry { binding, resource: buffer.as_entire_binding() });
    let (layout, entries) = (&pipeline.get_bind_group_layout(0), &Vec::from_iter(entries));
    let group = device.create_bind_group(&wgpu::BindGroupDescriptor { label: None, layout, entries });
    (pipeline, group)
}

pub fn read_buffer(device: &Device, queue: &Queue, source: &Buffer) -> Result<Vec<u32>> {
    let staging = buffer(device, source.size() as usize / 4, BufferUsages::MAP_READ | BufferUsages::COPY_DST);
    let mut encoder = device.create_command_encoder(&Default::default());
    encoder.copy_buffer_to_buffer(source, 0, &staging, 0, source.size());
    encoder.map_buffer_on_submit(&staging, wgpu::MapMode::Read, .., drop);
    queue.submit([encoder.finish()]);
    device.poll(wgpu::PollType::wait_indefinitely())?;
    Ok(bytemuck::cast_slice(&staging.get_mapped_range(..)?).to_vec())
}
