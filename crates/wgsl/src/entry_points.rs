//! Makes each entry point store its invocation id, and checks that the channel's bind group is unused.

use naga::{AddressSpace, Binding, BuiltIn, ShaderStage, TypeInner};

use crate::scanner::Source;
use crate::type_inference::TypedModule;
use crate::{Config, ShaderError};

/// An entry point that has the channel's bind group.
#[derive(Clone, Debug)]
pub struct EntryPoint {
    /// The name of the WGSL function.
    pub name: String,
    /// Zeros for a stage with no work groups, or if an override sets the size.
    pub work_group_size: [u32; 3],
    /// The numbers of the user's buffers that it uses.
    pub storage_buffer_count: u32,
    /// The number of the user's uniform buffers that the entry point uses.
    pub uniform_buffer_count: u32,
}

/// Returns the entry point's expression for a built-in value. If it has none, appends a parameter to `added_parameters`
/// and returns its name.
fn get_or_add_builtin(
    typed: &TypedModule,
    function: &naga::Function,
    name_and_type: (&str, &str),
    predicate: fn(&BuiltIn) -> bool,
    added_parameters: &mut String,
) -> String {
    let is_matching_binding =
        |binding: &Option<Binding>| matches!(binding, Some(Binding::BuiltIn(found)) if predicate(found));
    let existing =
        function.arguments.iter().find_map(|argument| match &typed.module.types[argument.ty].inner {
            TypeInner::Struct { members, .. } => {
                let member = members.iter().find(|member| is_matching_binding(&member.binding))?;
                Some(format!("{}.{}", argument.name.as_ref()?, member.name.as_ref()?))
            }
            _ => argument.name.clone().filter(|_| is_matching_binding(&argument.binding)),
        });
    existing.unwrap_or_else(|| {
        *added_parameters += &format!("@builtin({0}) ks_{0}: {1}, ", name_and_type.0, name_and_type.1);
        format!("ks_{}", name_and_type.0)
    })
}

type Insertions = Vec<(usize, String)>;

pub fn prepare_entry_points(
    source: &Source,
    typed: &TypedModule,
    config: &Config,
) -> Result<(Vec<EntryPoint>, Insertions), ShaderError> {
    let globals = &typed.module.global_variables;
    if let Some((_, global)) = globals
        .iter()
        .find(|(_, global)| global.binding.as_ref().is_some_and(|binding| binding.group == config.group))
    {
        let (name, group) = (global.name.as_deref().unwrap_or_default(), config.group);
        let remedy = "which the channel uses; set an unused group in `Options::group`";
        return Err(ShaderError(format!("{}: `{name}` is in bind group {group}, {remedy}", source.name)));
    }
    let (mut entry_points, mut insertions) = (Vec::new(), Vec::new());
    for (index, entry) in typed.module.entry_points.iter().enumerate() {
        let Some(source_function) =
            source.functions.iter().find(|function| source.text[function.name.clone()] == entry.name)
        else {
            continue;
        };
        let (function_info, mut added_parameters) = (typed.info.get_entry_point(index), String::new());
        let mut get_builtin = |name_and_type, predicate| {
            get_or_add_builtin(typed, &entry.function, name_and_type, predicate, &mut added_parameters)
        };
        let id = match entry.stage {
            ShaderStage::Compute => get_builtin(("global_invocation_id", "vec3<u32>"), |found| {
                *found == BuiltIn::GlobalInvocationId
            }),
            ShaderStage::Fragment => format!(
                "vec3(vec2<u32>({}.xy), 0u)",
                get_builtin(("position", "vec4<f32>"), |found| matches!(found, BuiltIn::Position { .. }))
            ),
            _ if !typed.can_reach_macro(function_info) => continue,
            ShaderStage::Vertex if config.has_vertex_writable_storage => {
                let vertex = get_builtin(("vertex_index", "u32"), |found| *found == BuiltIn::VertexIndex);
                format!(
                    "vec3({vertex}, {}, 0u)",
                    get_builtin(("instance_index", "u32"), |found| *found == BuiltIn::InstanceIndex)
                )
            }
            ShaderStage::Vertex => {
                let reason = "can reach an instrumentation macro, but cannot write to storage; request `Features::VERTEX_WRITABLE_STORAGE`, or move the macro";
                return Err(source.make_error(
                    source_function.name.start,
                    format_args!("the vertex shader `{}` {reason}", entry.name),
                ));
            }
            stage => {
                return Err(source.make_error(
                    source_function.name.start,
                    format_args!(
                        "`{}` can reach an instrumentation macro, but a {stage:?} shader cannot report",
                        entry.name
                    ),
                ));
            }
        };
        insertions.extend([
            (source_function.parameters_offset, added_parameters),
            (source_function.body_offset, format!(" ks_initialize_invocation({id});")),
        ]);
        let count_buffers = |predicate: fn(AddressSpace) -> bool| {
            globals
                .iter()
                .filter(|(handle, global)| predicate(global.space) && !function_info[*handle].is_empty())
                .count() as u32
        };
        entry_points.push(EntryPoint {
            name: entry.name.clone(),
            work_group_size: if entry.workgroup_size_overrides.is_some() {
                [0; 3]
            } else {
                entry.workgroup_size
            },
            storage_buffer_count: count_buffers(|space| matches!(space, AddressSpace::Storage { .. })),
            uniform_buffer_count: count_buffers(|space| space == AddressSpace::Uniform),
        });
    }
    insertions.sort();
    Ok((entry_points, insertions))
}
