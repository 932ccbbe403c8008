//! The names of wgpu, which has no numbers for them.

use super::model::{CommandKind, Vocabulary};

/// The command type of `Batch::dispatch`.
pub const DISPATCH: u32 = 0;
/// The command type of `Batch::run`: an indirect dispatch or a draw.
pub const PASS_COMMAND: u32 = 1;
/// The status of a command whose results could not be mapped.
pub const BUFFER_ASYNC_ERROR: i32 = 2;

pub(super) const VOCABULARY: Vocabulary = Vocabulary {
    label: "wgpu",
    get_kind: |_| CommandKind::Kernel,
    get_type_name: |code| [c"dispatch_workgroups", c"pass_command"].get(code as usize).copied(),
    get_status_name: |code| [c"Ok", c"Pending", c"BufferAsyncError"].get(code as usize).copied(),
    state_codes: [1, 1, 1, 0],
};
