//! What a program's source says about its kernels' parameters. It is analyzed only when a finding depends on it.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock, Weak};

use kernscope_core::Settings;
use kernscope_opencl_c::{ParameterInfo, Source, find_signatures};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

/// It holds no object of the driver, so it may outlive the program.
pub struct ProgramSignatures {
    /// Empty if the program has no known source.
    sources: Vec<Source>,
    settings: Settings,
    may_have_constant_parameters: OnceLock<bool>,
    functions: OnceLock<BTreeMap<String, Vec<ParameterInfo>>>,
}

pub struct KernelSignature {
    pub name: String,
    pub argument_count: u32,
    pub program: Option<Arc<ProgramSignatures>>,
}

impl KernelSignature {
    pub fn find_parameter(&self, index: u32) -> Option<&ParameterInfo> {
        let program = self.program.as_ref()?;
        let analyze_source = |source: &Source| find_signatures(source.clone(), &program.settings);
        let functions =
            program.functions.get_or_init(|| program.sources.iter().flat_map(analyze_source).collect());
        // The counts differ if a condition on the driver's macros was assumed wrongly.
        functions
            .get(&self.name)
            .filter(|parameters| parameters.len() == self.argument_count as usize)?
            .get(index as usize)
    }

    /// Whether argument `index` is known to point to constant memory.
    pub fn is_constant(&self, index: u32) -> bool {
        const QUALIFIERS: [&str; 2] = ["constant", "__constant"];
        let has_qualifier =
            |source: &Source| QUALIFIERS.iter().any(|word| source.has_identifier_prefix(word));
        self.program.as_ref().is_some_and(|program| {
            *program.may_have_constant_parameters.get_or_init(|| program.sources.iter().any(has_qualifier))
        }) && self
            .find_parameter(index)
            .is_some_and(|parameter| parameter.type_name.split(' ').any(|word| QUALIFIERS.contains(&word)))
    }

    /// Formats an argument as in "argument 1 of kernel bin (`n`)".
    pub fn describe_argument(&self, index: u32, name: Option<String>) -> String {
        let name = name.or_else(|| Some(self.find_parameter(index)?.name.clone()));
        format!(
            "argument {index} of kernel {}{}",
            self.name,
            name.map(|name| format!(" (`{name}`)")).unwrap_or_default()
        )
    }
}

type BuildToken = dyn Any + Send + Sync;

/// By the address of a program's build state, which each build replaces.
#[derive(Default)]
pub struct SignatureCache(Mutex<FxHashMap<usize, (Weak<BuildToken>, Arc<ProgramSignatures>)>>);

impl SignatureCache {
    pub fn get_or_insert(
        &self,
        build: Arc<BuildToken>,
        read_inputs: impl FnOnce() -> (Vec<Source>, Settings),
    ) -> Arc<ProgramSignatures> {
        let key = Arc::as_ptr(&build).addr();
        if let Some((_, signatures)) = self.0.lock().get(&key) {
            return signatures.clone();
        }

        let (sources, settings) = read_inputs();
        let signatures = Arc::new(ProgramSignatures {
            sources,
            settings,
            may_have_constant_parameters: OnceLock::new(),
            functions: OnceLock::new(),
        });
        let mut cache = self.0.lock();
        cache.retain(|_, (build, _)| build.strong_count() > 0);
        cache.insert(key, (Arc::downgrade(&build), signatures.clone()));
        signatures
    }
}
