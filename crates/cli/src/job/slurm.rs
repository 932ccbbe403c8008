//! Distinguishes the tasks of a Slurm step from a batch script or an interactive shell, which have a rank too.

use super::{ancestors, get_variable, parse_variable};

/// `SLURM_MAX_NORMAL_STEP_ID`. The batch and interactive steps have greater ids, which may be printed as negative.
const MAX_NORMAL_STEP_ID: u32 = 0xffff_fff0;

struct Task {
    /// The process title of the task's `slurmstepd`, such as `slurmstepd: [71.batch]`.
    step_title: String,
    has_terminal: bool,
}

/// Returns the task that this process is part of. `None` if `slurmstepd` is outside this process's container.
fn find_task() -> Option<Task> {
    let lineage = Vec::from_iter(ancestors::list_lineage());
    let [task, daemon] = lineage.array_windows().find(|[_, parent]| parent.name == "slurmstepd")?;
    Some(Task { step_title: daemon.read_arguments().join(" "), has_terminal: task.has_terminal })
}

/// Returns whether Slurm started this process, and no other rank runs the same command.
pub fn is_batch_script_or_shell() -> bool {
    let Some(rank) = parse_variable("SLURM_PROCID") else { return false };
    if parse_variable("SLURM_STEP_ID").is_none_or(|step_id| step_id >= MAX_NORMAL_STEP_ID) {
        return true;
    }
    if rank > 0 {
        return false;
    }

    // Slurm clears no variable. A batch script inherits `SLURM_STEP_ID` from a step that submits it, and a step
    // inherits `SLURM_PTY_PORT` from an interactive shell that starts it.
    let task = find_task();
    task.as_ref().is_some_and(|task| task.step_title.contains(".batch"))
        || get_variable("SLURM_PTY_PORT").is_some() && task.is_none_or(|task| task.has_terminal)
}
