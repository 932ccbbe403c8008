//! Instrumented shaders, and the pipelines that are created from them.

use std::ops::Deref;
use std::sync::Arc;

use kernscope_capture::Notice;
use kernscope_wgsl::{Config, EntryPoint, InstrumentedShader, RewrittenShader, ShaderError};
use wgpu::{BindGroupLayout, Features, ShaderModule};

use crate::wgpu::Reporter;
use crate::wgpu::channel::KernelBinding;
use crate::wgpu::checks::create_checked_module;
use crate::wgpu::device::run_in_error_scope;
use crate::{Error, NoticeKind, RegisteredSites, Scope};

/// A shader with its sites. It dereferences to the `ShaderModule` for creating pipelines.
pub struct Shader {
    scope: Scope,
    module: ShaderModule,
    /// `None` if instrumentation is disabled.
    sites: Option<(RegisteredSites, Vec<EntryPoint>)>,
    uses_has_error: bool,
    notices: Vec<Notice>,
}

impl Deref for Shader {
    type Target = ShaderModule;

    fn deref(&self) -> &ShaderModule {
        &self.module
    }
}

/// A compute or a render pipeline.
pub trait Pipeline {
    /// Returns the layout of the bind group at index `group`.
    fn layout_of(&self, group: u32) -> BindGroupLayout;
}

impl Pipeline for wgpu::ComputePipeline {
    fn layout_of(&self, group: u32) -> BindGroupLayout {
        self.get_bind_group_layout(group)
    }
}

impl Pipeline for wgpu::RenderPipeline {
    fn layout_of(&self, group: u32) -> BindGroupLayout {
        self.get_bind_group_layout(group)
    }
}

/// What a [`crate::wgpu::Batch`] needs to know of a pipeline.
#[derive(Clone)]
pub struct Kernel(pub(crate) Option<Arc<KernelBinding>>);

fn to_build_error(error: ShaderError) -> Error {
    Error::Build(error.0)
}

impl Reporter {
    /// Replaces `create_shader_module`. `name` is the file name of `source` in reports and error messages.
    pub fn shader(&self, name: &str, source: &str) -> Result<Shader, Error> {
        let (scope, backend) = (self.scope().clone(), &self.reports.backend);
        if !self.options.forms {
            if kernscope_wgsl::has_applicable_check(scope.read_settings().settings.checks) {
                let message = format!("{name} runs without automatic checks: `Options::forms` is false");
                scope.recorder().record_warning(NoticeKind::Uninstrumented, message);
            }
            let uninstrumented = kernscope_wgsl::disable_instrumentation(
                name,
                source,
                &scope.read_settings().settings.catalog,
            )
            .map_err(to_build_error)?;
            return Ok(Shader {
                module: self.create_module(name, &uninstrumented)?,
                scope,
                sites: None,
                uses_has_error: false,
                notices: Vec::new(),
            });
        }
        let (group, vertex_writes) =
            (self.options.group, backend.device.features().contains(Features::VERTEX_WRITABLE_STORAGE));
        let instrumented = scope.update_settings(|active| {
            let mut config = Config {
                group,
                catalog: &active.settings.catalog,
                stages: &mut active.stages,
                has_vertex_writable_storage: vertex_writes,
                checks: active.settings.checks,
                has_int64: backend.device.features().contains(Features::SHADER_INT64),
            };
            kernscope_wgsl::instrument_shader(name, source, &mut config)
        });
        let InstrumentedShader { shader, table, entry_points: entries, uses_has_error, checked } =
            instrumented.map_err(to_build_error)?;
        let module = self.create_module(name, &shader)?;
        let limits = backend.device.limits();
        for entry in &entries {
            let storage = (
                "max_storage_buffers_per_shader_stage",
                entry.storage_buffer_count,
                2,
                limits.max_storage_buffers_per_shader_stage,
            );
            let uniform = (
                "max_uniform_buffers_per_shader_stage",
                entry.uniform_buffer_count,
                1,
                limits.max_uniform_buffers_per_shader_stage,
            );
            if let Some((limit_name, shader_count, channel_count, limit_value)) =
                [storage, uniform].into_iter().find(|(_, shader_count, channel_count, limit_value)| {
                    shader_count + channel_count > *limit_value
                })
            {
                let (entry, required_count) = (&entry.name, shader_count + channel_count);
                return Err(Error::Build(format!(
                    "{name}: `{entry}` uses {shader_count} buffers and the channel {channel_count} more, but the device's {limit_name} is {limit_value}; request a limit of {required_count}"
                )));
            }
        }
        // The module with only its macros gave any error in the user's source, and runs if the checks cannot.
        let (replacement, notices) =
            checked.map(|checked| create_checked_module(&backend.device, name, checked)).unwrap_or_default();
        let (module, table) = replacement.unwrap_or((module, table));
        notices.iter().for_each(|notice| scope.recorder().record_notice(notice.kind, notice.message.clone()));

        let sites = scope.recorder().register_sites(table, [(name.to_owned(), source.to_owned())].into());
        backend.add_requirements(sites.requirements);
        Ok(Shader { module, scope, sites: Some((sites, entries)), uses_has_error, notices })
    }

    fn create_module(&self, name: &str, shader: &RewrittenShader) -> Result<ShaderModule, Error> {
        let (device, source) =
            (&self.reports.backend.device, wgpu::ShaderSource::Wgsl(shader.text.as_str().into()));
        let (module, wgpu_error) = run_in_error_scope(device, || {
            device.create_shader_module(wgpu::ShaderModuleDescriptor { label: Some(name), source })
        });
        let Some(wgpu_error) = wgpu_error else { return Ok(module) };
        let first_message = pollster::block_on(module.get_compilation_info()).messages.into_iter().next();
        let offset = first_message
            .as_ref()
            .and_then(|message| message.location)
            .map(|location| location.offset as usize);
        // naga's message quotes the rewritten source, so only its headings and notes are kept.
        let message = first_message.map_or(wgpu_error.to_string(), |message| message.message);
        let is_quoted = |line: &&str| line.is_empty() || line.contains(['│', '┌', '·']);
        let lines: Vec<_> = message
            .lines()
            .map(|line| line.trim_matches([' ', '=']))
            .filter(|line| !is_quoted(line))
            .collect();
        Err(to_build_error(shader.make_error(offset, lines.join("; "))))
    }

    /// Prepares `pipeline`, whose compute or fragment entry point is `entry` of `shader`. The pipeline layout must be
    /// automatic, or include [`Self::layout`]. A vertex shader with instrumentation macros must be in the same
    /// `shader`.
    pub fn kernel(&self, shader: &Shader, pipeline: &impl Pipeline, entry: &str) -> Result<Kernel, Error> {
        let Some((sites, entries)) = &shader.sites else { return Ok(Kernel(None)) };
        let unknown_entry_error =
            || Error::Invalid(format!("the shader has no entry point `{entry}` that can report"));
        let workgroup_size = entries
            .iter()
            .find(|candidate| candidate.name == entry)
            .ok_or_else(unknown_entry_error)?
            .work_group_size;
        let (device, group) = (&self.reports.backend.device, self.options.group);
        match run_in_error_scope(device, || pipeline.layout_of(group)) {
            (layout, None) => Ok(Kernel(Some(Arc::new(KernelBinding {
                scope: shader.scope.clone(),
                sites: sites.clone(),
                layout,
                workgroup_size,
                uses_has_error: shader.uses_has_error,
                notices: shader.notices.clone(),
            })))),
            _ => Err(Error::Invalid(format!(
                "the pipeline of `{entry}` has no bind group {group}; put `Reporter::layout` there in its layout"
            ))),
        }
    }
}
