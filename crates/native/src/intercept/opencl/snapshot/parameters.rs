//! Finds the names and element types of a kernel's parameters.
//!
//! A driver may keep them only under `-cl-kernel-arg-info`. The application could observe that option, so it is given
//! to a private build of the same source.

use std::fmt::Write;
use std::sync::Arc;

use kernscope_core::{ScalarType, ValueType};
use kernscope_runtime::opencl::driver::{Device, Kernel, Program};
use opencl_sys::*;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use twox_hash::XxHash3_64;

const SCALAR_TYPES: [(&str, ScalarType); 11] = [
    ("char", ScalarType::I8),
    ("uchar", ScalarType::U8),
    ("short", ScalarType::I16),
    ("ushort", ScalarType::U16),
    ("int", ScalarType::I32),
    ("uint", ScalarType::U32),
    ("long", ScalarType::I64),
    ("ulong", ScalarType::U64),
    ("float", ScalarType::F32),
    ("double", ScalarType::F64),
    ("half", ScalarType::F16),
];
const PROBE_PREFIX: &str = "ks_type_probe_";

#[derive(Clone, Default)]
pub struct Parameter {
    pub name: Option<String>,
    type_name: Option<String>,
    /// The type that a pointer points to, if it is a scalar or a vector.
    pub element_type: Option<ValueType>,
}

impl Parameter {
    fn get_pointee_name(&self) -> Option<&str> {
        self.type_name.as_ref()?.strip_suffix('*').map(str::trim)
    }

    /// Whether the argument is a buffer, an image or a pointer. `None` if the type is not known.
    pub fn is_memory(&self) -> Option<bool> {
        let is_image =
            |name: &str| ["image1d", "image2d", "image3d"].iter().any(|prefix| name.contains(prefix));
        self.type_name.as_deref().map(|name| name.ends_with('*') || is_image(name))
    }

    fn get_unresolved_name(&self) -> Option<&str> {
        self.get_pointee_name().filter(|&name| self.element_type.is_none() && name != "void")
    }
}

fn parse_type(name: &str) -> Option<ValueType> {
    let name = name.replace("unsigned ", "u");
    let (scalar_name, lanes) = name.split_at(name.find(|c: char| c.is_ascii_digit()).unwrap_or(name.len()));
    let (_, scalar) = SCALAR_TYPES.iter().find(|(name, _)| *name == scalar_name)?;
    ValueType::new(*scalar, if lanes.is_empty() { 1 } else { lanes.parse().ok()? })
}

fn query_parameters(kernel: &Kernel) -> Vec<Parameter> {
    let query_parameter = |index| {
        let [name, type_name] = [CL_KERNEL_ARG_NAME, CL_KERNEL_ARG_TYPE_NAME]
            .map(|query| kernel.get_argument_string(index, query).ok().filter(|text| !text.is_empty()));
        let parameter = Parameter { name, type_name, element_type: None };
        Parameter { element_type: parameter.get_pointee_name().and_then(parse_type), ..parameter }
    };
    (0..kernel.get_info(CL_KERNEL_NUM_ARGS).unwrap_or(0)).map(query_parameter).collect()
}

/// Returns an empty kernel for each of `type_names`, whose required work-group size is the 1-based index in
/// `SCALAR_TYPES` and the lane count. The compiler thus resolves a `typedef`, and nothing has to be launched.
fn generate_type_probes(type_names: &[String]) -> String {
    let mut text = "\n\n#define KS_MATCH_TYPE(T, S) (0".to_owned();
    for lanes in &ValueType::LANES {
        let vector = format!("S __attribute__((ext_vector_type({lanes})))");
        let candidate = if *lanes == 1 { "S" } else { &vector };
        write!(text, " + {lanes} * __builtin_types_compatible_p(T, {candidate})").ok();
    }
    text += ")\n#ifdef cl_khr_fp64\n#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n\
        #define KS_MATCH_double(T) KS_MATCH_TYPE(T, double)\n#else\n#define KS_MATCH_double(T) 0\n#endif\n\
        #define KS_MATCH_half(T) __builtin_types_compatible_p(T, half)\n";
    for (index, type_name) in type_names.iter().enumerate() {
        let [mut scalar_index, mut lane_count] = ["1".to_owned(), "1".to_owned()];
        for (number, (scalar_name, _)) in (1..).zip(SCALAR_TYPES) {
            let lanes = match scalar_name {
                "double" | "half" => format!("KS_MATCH_{scalar_name}({type_name})"),
                _ => format!("KS_MATCH_TYPE({type_name}, {scalar_name})"),
            };
            write!(scalar_index, " + ({lanes} ? {number} : 0)").ok();
            write!(lane_count, " + {lanes}").ok();
        }
        let attribute = format!("__attribute__((reqd_work_group_size({scalar_index}, {lane_count}, 1)))");
        writeln!(text, "__kernel {attribute} void {PROBE_PREFIX}{index}(void) {{}}").ok();
    }
    text
}

fn read_type_probe(program: &Program, device: &Device, index: usize) -> Option<ValueType> {
    let probe = program.create_kernel(&format!("{PROBE_PREFIX}{index}")).ok()?;
    // A size cannot be 0, so each has 1 added.
    let [scalar_index, lanes, _]: [usize; 3] =
        probe.get_work_group_info(device, CL_KERNEL_COMPILE_WORK_GROUP_SIZE).ok()?;
    ValueType::new(SCALAR_TYPES.get(scalar_index.checked_sub(2)?)?.1, lanes.checked_sub(1)? as u8)
}

type ParametersByKernel = FxHashMap<String, Vec<Parameter>>;

fn query_program(program: &Program) -> ParametersByKernel {
    let names = program.get_info_string(CL_PROGRAM_KERNEL_NAMES).unwrap_or_default();
    let query_kernel =
        |name: &str| Some((name.to_owned(), query_parameters(&program.create_kernel(name).ok()?)));
    names.split(';').filter_map(query_kernel).collect()
}

fn inspect_source(program: &Program, device: &Device, source: &[u8], options: &[u8]) -> ParametersByKernel {
    let build_copy = |suffix: &str| {
        let copy = program.get_context().ok()?.create_program([source, suffix.as_bytes()].concat()).ok()?;
        copy.build(std::slice::from_ref(device), [options, b" -w -cl-kernel-arg-info"].concat()).ok()?;
        Some(copy)
    };
    let mut kernels = query_program(program);
    if kernels.values().flatten().any(|parameter| parameter.type_name.is_none()) {
        kernels.extend(build_copy("").iter().flat_map(query_program));
    }

    // A struct has no element type, and an anonymous one has a name that does not compile.
    let is_identifier = |name: &&str| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    let unresolved_names = kernels.values().flatten().filter_map(Parameter::get_unresolved_name);
    let mut type_names = Vec::from_iter(unresolved_names.filter(is_identifier).map(str::to_owned));
    type_names.sort();
    type_names.dedup();
    if !type_names.is_empty()
        && let Some(probes) = build_copy(&generate_type_probes(&type_names))
    {
        for parameter in kernels.values_mut().flatten() {
            if let Some(index) =
                type_names.iter().position(|name| parameter.get_unresolved_name() == Some(name))
            {
                parameter.element_type = read_type_probe(&probes, device, index);
            }
        }
    }
    kernels
}

fn query_build_options(program: &Program, device: &Device) -> Option<Vec<u8>> {
    let query = crate::intercept::opencl::dispatch::get_next_dispatch().0.clGetProgramBuildInfo?;
    let mut size = 0;
    // SAFETY: both objects are alive, and the second call passes a buffer of `size` bytes.
    unsafe {
        query(program.raw(), device.raw(), CL_PROGRAM_BUILD_OPTIONS, 0, std::ptr::null_mut(), &mut size);
        let mut options = vec![0u8; size];
        let pointer = options.as_mut_ptr().cast();
        let status = query(program.raw(), device.raw(), CL_PROGRAM_BUILD_OPTIONS, size, pointer, &mut size);
        options.retain(|&byte| byte != 0);
        (status == CL_SUCCESS).then_some(options)
    }
}

/// By the hashes of a program's source and options.
#[derive(Default)]
pub struct ParameterCache(Mutex<FxHashMap<[u64; 2], Arc<ParametersByKernel>>>);

impl ParameterCache {
    pub fn list_parameters(&self, kernel: &Kernel, kernel_name: &str, device: &Device) -> Vec<Parameter> {
        let parameters = query_parameters(kernel);
        let is_resolved = |parameter: &Parameter| {
            parameter.type_name.is_some() && parameter.get_unresolved_name().is_none()
        };
        if parameters.iter().all(is_resolved) {
            return parameters;
        }

        let find_in_source = || {
            let program = kernel.get_program().ok()?;
            let mut source = program.get_info_list::<u8>(CL_PROGRAM_SOURCE).ok()?;
            source.truncate(source.iter().position(|&byte| byte == 0).filter(|&length| length > 0)?);
            let options = query_build_options(&program, device)?;
            let key = [&source, &options].map(|bytes| XxHash3_64::oneshot(bytes));
            let cached = self.0.lock().get(&key).cloned();
            let kernels =
                cached.unwrap_or_else(|| inspect_source(&program, device, &source, &options).into());
            self.0.lock().insert(key, kernels.clone());
            kernels.get(kernel_name).cloned()
        };
        find_in_source().unwrap_or(parameters)
    }
}
