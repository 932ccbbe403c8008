//! Builds a program from its sources, with instrumentation enabled.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::BuildHasher;

use kernscope_capture::NoticeKind;
use kernscope_core::Checks;
use kernscope_opencl_c::{
    Config, InstrumentedProgram, PassError, PointerParameter, Source, disable_instrumentation, encode_text,
    instrument_sources,
};
use opencl_sys::{CL_DEVICE_MAX_PARAMETER_SIZE, CL_PROGRAM_KERNEL_NAMES};
use serde::{Deserialize, Serialize};

use crate::opencl::driver::{self, BuildFailure, Context, Device, Kernel, Program};
use crate::opencl::extents::ArgumentExtents;
use crate::{RegisteredSites, Scope};

/// One bug in generated code can cause hundreds of errors, and the first few are sufficient.
pub const MAX_QUOTED_LOG_LINES: usize = 10;

/// All the inputs of a program build.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BuildInputs {
    pub sources: Vec<Source>,
    /// `None` for one source that is built in one step.
    pub link_options: Option<String>,
}

pub struct BuiltProgram {
    pub program: Program,
    pub sites: RegisteredSites,
    /// The kernels that have the hidden parameters.
    pub instrumented_functions: BTreeSet<String>,
    pub uses_has_error: bool,
    /// Whether a kernel may write global memory through a pointer whose object is not known.
    pub has_unknown_writes: bool,
    /// Why some instrumentation macros will not report.
    pub uninstrumented_reasons: Vec<String>,
    pointer_parameters: BTreeMap<String, Vec<PointerParameter>>,
    pub checks: Checks,
}

impl BuiltProgram {
    /// Initializes the extents of `kernel`, copying those of `original`. `None` if it has no hidden parameters.
    ///
    /// # Safety
    /// `kernel` must be the kernel `name` of this program, and no other thread may use it during the call.
    pub unsafe fn create_extents(
        &self,
        kernel: &Kernel,
        name: &str,
        original: Option<&ArgumentExtents>,
    ) -> driver::Result<Option<ArgumentExtents>> {
        let create = || {
            let parameters = self.pointer_parameters.get(name).cloned().unwrap_or_default();
            // SAFETY: the kernel is instrumented, and the caller guarantees exclusive use of it.
            unsafe { ArgumentExtents::new(kernel, parameters, self.checks, original) }
        };
        self.instrumented_functions.contains(name).then(create).transpose()
    }
}

#[derive(Debug)]
pub enum BuildError {
    Pass(PassError),
    Driver(BuildFailure),
}

impl std::fmt::Display for BuildError {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Pass(error) => error.fmt(formatter),
            Self::Driver(error) => error.fmt(formatter),
        }
    }
}

/// Returns a name for an unnamed source, derived from a hash of `text`.
pub fn make_source_name(text: &[u8]) -> String {
    format!("<source {:06x}>", rustc_hash::FxBuildHasher.hash_one(text) >> 40)
}

/// Whether the selection is compiled into the kernels, or read from the channel.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SelectionTime {
    Build,
    Launch,
}

/// Has the driver compile the original text of `source`, with instrumentation disabled.
fn validate_source(
    source: &Source,
    scope: &Scope,
    context: &Context,
    devices: &[Device],
) -> Result<(), BuildFailure> {
    let text = disable_instrumentation(source, &scope.read_settings().settings);
    let program = context.create_program(encode_text(&text))?;
    let options = encode_text(&source.options);

    // `text` has the definitions of `kernscope.h`, so the header itself may be empty.
    let mut headers = Vec::new();
    for name in source.get_kernscope_header_names() {
        headers.push((encode_text(name).into_owned(), context.create_program("")?));
    }
    if headers.is_empty() {
        program.build(devices, options)
    } else {
        program.compile(devices, options, &headers)
    }
}

/// Whether `#include "name"` finds a header given to `clCompileProgram` before the file in the working directory. The
/// specification requires it, but rusticl and Oclgrind take the file.
fn prefers_supplied_header(name: &str, context: &Context, devices: &[Device]) -> bool {
    let compile_probe = || {
        let header = context.create_program("#define KS_IS_SUPPLIED\n")?;
        let text = format!("#include \"{name}\"\n#ifndef KS_IS_SUPPLIED\n#error shadowed\n#endif\n");
        context.create_program(encode_text(&text))?.compile(
            devices,
            "",
            &[(encode_text(name).into_owned(), header)],
        )
    };
    compile_probe().is_ok()
}

impl BuildInputs {
    pub fn uses_kernscope(&self) -> bool {
        self.sources.iter().any(Source::uses_kernscope)
    }

    /// Runs the source pass. The result has no units if no source uses Kernscope.
    pub fn run_source_pass(
        &mut self,
        scope: &Scope,
        context: &Context,
        devices: &[Device],
        selection_time: SelectionTime,
    ) -> Result<InstrumentedProgram, PassError> {
        self.run_pass_with_checks(scope, context, devices, selection_time, true)
    }

    fn run_pass_with_checks(
        &mut self,
        scope: &Scope,
        context: &Context,
        devices: &[Device],
        selection_time: SelectionTime,
        adds_checks: bool,
    ) -> Result<InstrumentedProgram, PassError> {
        for source in &mut self.sources {
            source.remove_shadowed_headers(|name| !prefers_supplied_header(name, context, devices));
        }

        let mut probe = |text: &str, options: &str| {
            let get_kernel_names = |device: &Device| -> Result<String, BuildFailure> {
                let program = context.create_program(encode_text(text))?;
                program.build(std::slice::from_ref(device), encode_text(options))?;
                Ok(program.get_info_string(CL_PROGRAM_KERNEL_NAMES)?)
            };
            let mut distinct_results: BTreeSet<_> = devices
                .iter()
                .map(get_kernel_names)
                .collect::<Result<_, _>>()
                .map_err(|error| error.to_string())?;
            let mismatch_message =
                "they differ between the program's devices; build it for one device at a time";
            distinct_results
                .pop_first()
                .filter(|_| distinct_results.is_empty())
                .ok_or(mismatch_message.to_owned())
        };
        let atomic_reads = devices.iter().any(|device| device.get_name().starts_with("Oclgrind"));
        let max_parameter_bytes =
            devices.iter().filter_map(|device| device.get_info(CL_DEVICE_MAX_PARAMETER_SIZE).ok()).min();
        loop {
            let mut active_settings = scope.read_settings().clone();
            let known_stage_count = active_settings.stages.len();
            let stages = (selection_time == SelectionTime::Launch).then_some(&mut active_settings.stages);
            let mut config = Config {
                settings: &active_settings.settings,
                stages,
                atomic_reads,
                adds_checks,
                is_validated: self.link_options.is_some(),
                max_parameter_bytes,
                link_options: self.link_options.as_deref().unwrap_or_default(),
            };
            let result = instrument_sources(&mut Vec::from_iter(&mut self.sources), &mut config, &mut probe);
            // The pass runs outside the scope's lock, so it is retried if another thread has added stages meanwhile.
            if active_settings.stages.len() == known_stage_count
                || scope.update_settings(|current| {
                    current.try_replace_stages(known_stage_count, active_settings.stages)
                })
            {
                return result;
            }
        }
    }

    /// Runs the source pass, validates the sources that need it, and builds the result. `None` if no source uses
    /// Kernscope.
    pub fn build_program(
        &mut self,
        scope: &Scope,
        context: &Context,
        devices: &[Device],
        selection_time: SelectionTime,
    ) -> Result<Option<BuiltProgram>, BuildError> {
        let program =
            self.run_source_pass(scope, context, devices, selection_time).map_err(BuildError::Pass)?;
        for source in
            self.sources.iter().filter(|source| source.uses_kernscope() && source.needs_validation())
        {
            validate_source(source, scope, context, devices).map_err(BuildError::Driver)?;
        }
        self.build_pass_output(program, scope, context, devices, selection_time)
    }

    /// Builds `program`, a result of [`Self::run_source_pass`]. `None` if it has no units. If the driver rejects the
    /// automatic checks, the program is built without them, and a notice has the log.
    pub fn build_pass_output(
        &mut self,
        program: InstrumentedProgram,
        scope: &Scope,
        context: &Context,
        devices: &[Device],
        selection_time: SelectionTime,
    ) -> Result<Option<BuiltProgram>, BuildError> {
        let has_checks = !program.checks.is_empty();
        let error = match self.build_units(program, scope, context, devices) {
            Err(error) if has_checks => error.to_string(),
            result => return result,
        };
        let program = self
            .run_pass_with_checks(scope, context, devices, selection_time, false)
            .map_err(BuildError::Pass)?;
        let log = Vec::from_iter(error.lines().take(MAX_QUOTED_LOG_LINES)).join("\n");
        let check_failure = Some(format!("the driver rejects the checked source: {log}"));
        self.build_units(InstrumentedProgram { check_failure, ..program }, scope, context, devices)
    }

    fn build_units(
        &self,
        program: InstrumentedProgram,
        scope: &Scope,
        context: &Context,
        devices: &[Device],
    ) -> Result<Option<BuiltProgram>, BuildError> {
        let InstrumentedProgram {
            units,
            table,
            instrumented_functions,
            uses_has_error,
            files,
            uninstrumented_reasons,
            unreliable_sites,
            finite_math_warnings,
            pointer_parameters,
            has_unknown_writes,
            checks,
            check_failure,
        } = program;
        let mut programs = Vec::new();
        for unit in &units {
            let program = context
                .create_program(encode_text(&unit.text))
                .map_err(|error| BuildError::Driver(error.into()))?;
            match self.link_options {
                Some(_) => program.compile(devices, encode_text(&unit.options), &[]),
                None => program.build(devices, encode_text(&unit.options)),
            }
            .map_err(BuildError::Driver)?;
            programs.push(program);
        }
        let program = match &self.link_options {
            Some(options) if !programs.is_empty() => {
                Some(context.link(devices, encode_text(options), &programs).map_err(BuildError::Driver)?)
            }
            _ => programs.pop(),
        };
        Ok(program.map(|program| {
            uninstrumented_reasons.iter().for_each(|reason| {
                scope.recorder().record_notice(NoticeKind::Uninstrumented, reason.clone())
            });
            let names = Vec::from_iter(self.sources.iter().map(|source| source.name.as_str())).join(" + ");
            let check_failure =
                check_failure.map(|reason| format!("{names} runs without automatic checks: {reason}"));
            for message in unreliable_sites.into_iter().chain(check_failure) {
                scope.recorder().record_warning(NoticeKind::Uninstrumented, message);
            }
            for message in finite_math_warnings {
                scope.recorder().record_warning(NoticeKind::Inexact, message);
            }
            BuiltProgram {
                program,
                sites: scope.recorder().register_sites(table, files),
                instrumented_functions,
                uses_has_error,
                uninstrumented_reasons,
                pointer_parameters,
                has_unknown_writes,
                checks,
            }
        }))
    }
}
