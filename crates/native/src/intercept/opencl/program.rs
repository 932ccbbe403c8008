//! The layer's state for an OpenCL program.
//!
//! The application's program object keeps its original source. If that source uses Kernscope, the layer builds
//! substitute programs: an instrumented one for creating kernels, and an uninstrumented one for binaries and as a
//! fallback.

use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use kernscope_capture::NoticeKind;
use kernscope_opencl_c::{INSTRUMENTED_MARKER, Source, decode_text, disable_instrumentation, encode_text};
use kernscope_runtime::opencl::build::{BuildError, BuildInputs, BuiltProgram, MAX_QUOTED_LOG_LINES};
use kernscope_runtime::opencl::driver::{BuildFailure, Context, Device, Program};
use opencl_sys::CL_SUCCESS;
use parking_lot::Mutex;

use super::collection::choose_selection_time;
use super::layer::Layer;
use super::source_name;
use crate::intercept::common::Handle;

pub enum Origin {
    Source(Vec<u8>),
    /// Has the build inputs if an earlier run returned this binary to the application.
    Binary(Option<BuildInputs>),
    /// SPIR-V or a binary whose source is not known, so it may have sites that cannot report.
    Opaque,
    /// Linked, or built into the device.
    Other,
}

#[derive(Clone, Default)]
pub struct BuildState {
    /// Set once the program is compiled, built or linked from sources.
    pub build_inputs: Option<BuildInputs>,
    /// Whether the sources have sites. `build_inputs` cannot tell if the source pass failed before the first site.
    pub has_sites: bool,
    pub devices: Arc<[Device]>,
    /// The application's build options, if its program object was never built and a substitute serves its queries.
    pub options: Option<Vec<u8>>,
    pub instrumented: Option<Arc<BuiltProgram>>,
    pub uninstrumented: Option<Arc<Program>>,
}

impl BuildState {
    /// Returns the substitute that serves build queries, or `None` if the application's program object does.
    pub fn get_query_target(&self) -> Option<Handle> {
        self.options.as_ref().and(self.get_substitute())
    }

    /// Returns the substitute to create kernels from, or `None` to use the application's program object.
    pub fn get_substitute(&self) -> Option<Handle> {
        self.instrumented
            .as_ref()
            .map(|instrumented| instrumented.program.raw())
            .or(self.uninstrumented.as_ref().map(|uninstrumented| uninstrumented.raw()))
    }
}

pub struct TrackedProgram {
    pub origin: Origin,
    build: Mutex<Arc<BuildState>>,
    /// Cloned by each kernel of a substitute, so that its strong count shows whether any such kernel is alive.
    pub kernel_token: Arc<()>,
}

impl TrackedProgram {
    pub fn new(origin: Origin) -> Arc<Self> {
        Arc::new(Self { origin, build: Mutex::default(), kernel_token: Arc::default() })
    }

    pub fn get_build(&self) -> Arc<BuildState> {
        self.build.lock().clone()
    }

    /// Returns the program's build inputs, if known.
    pub fn get_build_inputs(&self) -> Option<BuildInputs> {
        match &self.origin {
            Origin::Binary(build_inputs) => build_inputs.clone(),
            _ => self.get_build().build_inputs.clone(),
        }
    }

    pub fn has_sites(&self) -> bool {
        matches!(self.origin, Origin::Binary(Some(_))) || self.get_build().has_sites
    }

    pub fn set_build(&self, build: BuildState) {
        let replaced = std::mem::replace(&mut *self.build.lock(), Arc::new(build));
        drop(replaced);
    }

    /// Returns the input for the source pass, or `None` if there is no source or it is already the output of the pass.
    pub fn get_source(&self, options: &[u8]) -> Option<Source> {
        let Origin::Source(text) = &self.origin else { return None };
        (!text.starts_with(INSTRUMENTED_MARKER.as_bytes()))
            .then(|| Source::new(&source_name::find_name(text), text, options))
    }
}

/// A build's status, and its log if it failed.
pub type BuildOutcome = (i32, Option<String>);

/// Whether the uninstrumented substitute is built or only compiled.
pub enum BuildStep<'a> {
    Build,
    Compile { headers: &'a [(Vec<u8>, Program)] },
}

/// The link option that produces a library, from which no kernel can be created.
const CREATE_LIBRARY_OPTION: &str = "-create-library";

/// Whether `source` must be assumed to have sites after the source pass has failed on it.
fn may_have_sites(source: &Source) -> bool {
    source.uses_kernscope() || source.has_identifier_prefix("KS_")
}

impl Layer {
    fn report_uninstrumented(&self, build_inputs: &BuildInputs, error: &BuildError) {
        let names: Vec<_> = build_inputs.sources.iter().map(|source| source.name.as_str()).collect();
        let error = error.to_string().lines().take(MAX_QUOTED_LOG_LINES).collect::<Vec<_>>().join("\n");
        let message = format!(
            "{} runs with instrumentation disabled, because it could not be instrumented: {error}",
            names.join(" + ")
        );
        self.record_notice(NoticeKind::Uninstrumented, message);
    }

    /// Builds or compiles `source` with instrumentation disabled, and returns the program and the outcome.
    pub(super) fn build_uninstrumented(
        &self,
        source: &Source,
        context: &Context,
        devices: &[Device],
        step: BuildStep,
    ) -> (Option<Arc<Program>>, BuildOutcome) {
        let text = disable_instrumentation(source, &self.scope.read_settings().settings);
        let build_text = |text: &str, options: &[u8]| {
            let program = match context.create_program(encode_text(text)) {
                Ok(program) => program,
                Err(error) => return (None, (error.status.0, None)),
            };
            let result = match step {
                BuildStep::Build => program.build(devices, options),
                BuildStep::Compile { headers } => program.compile(devices, options, headers),
            };
            let to_outcome = |BuildFailure { api_error: error, log }| (error.status.0, Some(log));
            (Some(Arc::new(program)), result.map_or_else(to_outcome, |()| (CL_SUCCESS, None)))
        };

        let original_options = encode_text(&source.options);
        let mut options = original_options.to_vec();
        // After a failed pass, there may be files that have not been read.
        if source.has_identifier_prefix("include") {
            let directory = self.link.config.cache_directory.join("include");
            let directory = directory.as_os_str().as_bytes();
            let quote: &[u8] = if directory.contains(&b' ') { b"\"" } else { b"" };
            options.extend([b" -I ", quote, directory, quote].concat());
        }

        let (program, outcome) = build_text(&text, &options);
        // The definitions that disable instrumentation may conflict with the source's own, as under `-Werror`.
        if outcome.0 != CL_SUCCESS
            && let (program, outcome @ (CL_SUCCESS, _)) = build_text(source.get_text(), &original_options)
        {
            return (program, outcome);
        }
        (program, outcome)
    }

    /// Builds a program from its source through substitutes. Returns `None` if the source does not use Kernscope and
    /// must be built unmodified.
    pub(super) fn build_source(
        &self,
        tracked: &TrackedProgram,
        context: &Context,
        devices: Arc<[Device]>,
        options: &[u8],
    ) -> Option<BuildOutcome> {
        let source = tracked.get_source(options)?;
        if !source.may_use_kernscope(&self.scope.read_settings().settings)
            && !source.has_identifier_prefix("include")
        {
            return None;
        }
        let mut build_inputs = BuildInputs { sources: vec![source], link_options: None };
        let pass_result =
            build_inputs.run_source_pass(&self.scope, context, &devices, choose_selection_time());
        let source = &build_inputs.sources[0].clone();
        if !pass_result.as_ref().map_or_else(|_| may_have_sites(source), |_| source.uses_kernscope()) {
            return None;
        }

        let mut build = BuildState {
            has_sites: true,
            devices,
            options: Some(options.to_owned()),
            ..BuildState::default()
        };
        let mut outcome = (CL_SUCCESS, None);
        if source.needs_validation() || pass_result.is_err() {
            (build.uninstrumented, outcome) =
                self.build_uninstrumented(source, context, &build.devices, BuildStep::Build);
        }

        // If the uninstrumented build fails, the error is in the user's source, and the compiler's log reports it.
        let error = match pass_result {
            Err(error) => Some(BuildError::Pass(error)),
            Ok(_) if outcome.0 != CL_SUCCESS => None,
            Ok(program) => {
                match build_inputs.build_pass_output(
                    program,
                    &self.scope,
                    context,
                    &build.devices,
                    choose_selection_time(),
                ) {
                    Ok(instrumented) => {
                        build.instrumented = instrumented.map(Arc::new);
                        None
                    }
                    Err(error) => Some(error),
                }
            }
        };
        if let Some(error) = error {
            if build.uninstrumented.is_none() {
                (build.uninstrumented, outcome) =
                    self.build_uninstrumented(source, context, &build.devices, BuildStep::Build);
            }
            if outcome.0 == CL_SUCCESS {
                self.report_uninstrumented(&build_inputs, &error);
            }
        }
        tracked.set_build(BuildState { build_inputs: Some(build_inputs), ..build });
        Some(outcome)
    }

    /// Compiles a unit through an uninstrumented substitute, because the functions that need hidden parameters are
    /// known only at link time. Returns `None` if `source` does not use Kernscope and must be compiled unmodified.
    pub(super) fn compile_source(
        &self,
        tracked: &TrackedProgram,
        context: &Context,
        devices: Arc<[Device]>,
        options: &[u8],
        source: Source,
        headers: &[(Vec<u8>, Program)],
    ) -> Option<BuildOutcome> {
        let mut build_inputs = BuildInputs { sources: vec![source], link_options: Some(String::new()) };
        // If the source pass fails here, it fails again at link time, where the error is reported.
        let has_sites =
            match build_inputs.run_source_pass(&self.scope, context, &devices, choose_selection_time()) {
                Ok(_) => build_inputs.uses_kernscope(),
                Err(_) => may_have_sites(&build_inputs.sources[0]),
            };
        let mut build = BuildState { has_sites, devices, ..BuildState::default() };
        let outcome = has_sites.then(|| {
            let (uninstrumented, outcome) = self.build_uninstrumented(
                &build_inputs.sources[0],
                context,
                &build.devices,
                BuildStep::Compile { headers },
            );
            (build.uninstrumented, build.options) = (uninstrumented, Some(options.to_owned()));
            outcome
        });
        tracked.set_build(BuildState { build_inputs: Some(build_inputs), ..build });
        outcome
    }

    /// Creates the build state of a program that the driver has linked from `units`. `devices` is `None` if linking
    /// failed.
    pub(super) fn create_linked_build(
        &self,
        units: &[Option<Arc<TrackedProgram>>],
        context: &Context,
        devices: Option<Arc<[Device]>>,
        options: &[u8],
    ) -> BuildState {
        let has_sites = units.iter().flatten().any(|unit| unit.has_sites());
        let options = decode_text(options);
        let sources: Option<Vec<_>> =
            units.iter().map(|unit| Some(unit.as_ref()?.get_build_inputs()?.sources)).collect();
        let build_inputs = sources
            .map(|sources| BuildInputs { sources: sources.concat(), link_options: Some(options.clone()) });
        match (build_inputs, devices) {
            (Some(build_inputs), Some(devices)) if has_sites && !options.contains(CREATE_LIBRARY_OPTION) => {
                self.build_instrumented_substitute(build_inputs, context, devices)
            }
            (None, Some(_)) if has_sites => {
                let message = "a program runs with instrumentation disabled, because it is linked with a unit whose source is unknown";
                self.record_notice(NoticeKind::Uninstrumented, message);
                BuildState::default()
            }
            (build_inputs, _) => BuildState { build_inputs, has_sites, ..BuildState::default() },
        }
    }

    /// Builds an instrumented substitute for a program that is already built, by linking or from a binary.
    pub(super) fn build_instrumented_substitute(
        &self,
        mut build_inputs: BuildInputs,
        context: &Context,
        devices: Arc<[Device]>,
    ) -> BuildState {
        // PoCL allows a library to be built into an executable program.
        build_inputs.link_options =
            build_inputs.link_options.map(|options| options.replace(CREATE_LIBRARY_OPTION, ""));
        // The driver has already accepted these sources, so they need no validation.
        let build_result = build_inputs
            .run_source_pass(&self.scope, context, &devices, choose_selection_time())
            .map_err(BuildError::Pass)
            .and_then(|program| {
                build_inputs.build_pass_output(
                    program,
                    &self.scope,
                    context,
                    &devices,
                    choose_selection_time(),
                )
            });
        let instrumented = build_result
            .inspect_err(|error| self.report_uninstrumented(&build_inputs, error))
            .ok()
            .flatten()
            .map(Arc::new);
        BuildState {
            build_inputs: Some(build_inputs),
            has_sites: true,
            devices,
            instrumented,
            ..BuildState::default()
        }
    }
}
