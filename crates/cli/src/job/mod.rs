//! Detects whether a launcher started this run as one of several ranks.

mod ancestors;
mod slurm;

use ancestors::Process;
use kernscope_capture::Job;

/// The names of a launcher's environment variables.
struct Launcher {
    rank: &'static str,
    /// The number of ranks, in the first of these that is set.
    size: &'static [&'static str],
    /// What distinguishes the job from others, and stays the same when it is restarted.
    id: &'static [&'static str],
    /// What distinguishes the attempts at one job. Each has the same value on every host.
    attempt: &'static [&'static str],
    /// A variable that only this launcher sets. Without one, the others may be Slurm's.
    signature: Option<&'static str>,
    /// The number of ranks on this host. Given only for a launcher whose `id` may be that of an earlier job.
    local_size: Option<&'static str>,
}

/// Slurm numbers the steps of a requeued job from 0 again.
const SLURM_ATTEMPT: &[&str] = &["SLURM_RESTART_COUNT"];

const HYDRA: Launcher = Launcher {
    rank: "PMI_RANK",
    size: &["PMI_SIZE"],
    id: &["SLURM_JOB_ID"],
    attempt: SLURM_ATTEMPT,
    signature: Some("MPI_LOCALNRANKS"),
    local_size: Some("MPI_LOCALNRANKS"),
};

/// The innermost comes first, as torchrun and `mpirun` leave the variables of their own launcher unchanged.
const LAUNCHERS: [Launcher; 7] = [
    Launcher {
        rank: "RANK",
        size: &["WORLD_SIZE"],
        id: &["TORCHELASTIC_RUN_ID"],
        attempt: &["MASTER_ADDR", "MASTER_PORT"],
        signature: Some("TORCHELASTIC_RUN_ID"),
        local_size: Some("LOCAL_WORLD_SIZE"),
    },
    Launcher {
        rank: "OMPI_COMM_WORLD_RANK",
        size: &["OMPI_COMM_WORLD_SIZE"],
        id: &["PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid", "OMPI_MCA_orte_precondition_transports"],
        attempt: &[],
        signature: Some("OMPI_COMM_WORLD_RANK"),
        local_size: None,
    },
    HYDRA,
    // `mpiexec -pmi-port` gives no size.
    Launcher { rank: "PMI_ID", size: &[], ..HYDRA },
    Launcher {
        rank: "PMIX_RANK",
        size: &["SLURM_STEP_NUM_TASKS", "PMI_SIZE", "SLURM_NTASKS"],
        id: &["PMIX_NAMESPACE", "SLURM_JOB_ID", "SLURM_STEP_ID"],
        attempt: SLURM_ATTEMPT,
        signature: None,
        local_size: None,
    },
    Launcher {
        rank: "PMI_RANK",
        size: &["PMI_SIZE"],
        id: &["PMI_JOBID", "PMI_KVSNAME", "SLURM_JOB_ID", "SLURM_STEP_ID"],
        attempt: SLURM_ATTEMPT,
        signature: None,
        local_size: None,
    },
    Launcher {
        rank: "SLURM_PROCID",
        size: &["SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"],
        id: &["SLURM_JOB_ID", "SLURM_STEP_ID"],
        attempt: SLURM_ATTEMPT,
        signature: None,
        local_size: None,
    },
];

fn get_variable(name: &str) -> Option<String> {
    std::env::var(name).ok()
}

fn parse_variable(name: &str) -> Option<u32> {
    get_variable(name)?.parse().ok()
}

fn join_variables(names: &[&str]) -> String {
    Vec::from_iter(names.iter().map(|name| get_variable(name).unwrap_or_default())).join(".")
}

/// Returns the address of `mpiexec`, which Hydra passes to its proxy on every host.
fn find_hydra_address(proxy: &Process) -> Option<String> {
    proxy.read_arguments().into_iter().skip_while(|argument| argument != "--control-port").nth(1)
}

impl Launcher {
    fn read_job(&self) -> Option<Job> {
        let rank = parse_variable(self.rank)?;
        if self.signature.map_or_else(slurm::is_batch_script_or_shell, |name| get_variable(name).is_none()) {
            return None;
        }

        // A size that excludes the rank was inherited from an outer launcher.
        let size = self.size.iter().find_map(|name| parse_variable(name)).filter(|&size| size > rank);
        let mut attempt = vec![join_variables(self.attempt), size.unwrap_or(0).to_string()];

        let mut launcher_id = None;
        if self.local_size.is_some() || self.id.iter().all(|name| get_variable(name).is_none()) {
            let launcher = ancestors::find_launcher(&[self.rank, self.signature.unwrap_or(self.rank)]);
            attempt.extend(launcher.as_ref().and_then(find_hydra_address));
            // Each host has its own launcher process, and each torchrun counts only its own restarts.
            if size.is_some() && self.local_size.and_then(parse_variable) == size {
                attempt.extend(launcher.as_ref().map(Process::format_unique_id));
                attempt.extend(get_variable("TORCHELASTIC_RESTART_COUNT"));
            }

            let launcher = launcher.or_else(|| ancestors::list_lineage().last());
            let unique_id = launcher.as_ref().map(Process::format_unique_id).unwrap_or_default();
            launcher_id = Some(crc32fast::hash(unique_id.as_bytes()));
        }

        let id = Job::format_id(&join_variables(self.id), &attempt.join("."));
        Some(Job { id, rank, size, launcher_id })
    }
}

/// `None` for a job of one rank too, as it has no other rank to wait for or to abort.
pub fn detect_job() -> Option<Job> {
    LAUNCHERS.iter().find_map(Launcher::read_job).filter(|job| job.size != Some(1))
}

/// Returns whether `job` is known to have two or more ranks. Some launchers give rank 0 no way to know.
pub fn has_several_ranks(job: &Job) -> bool {
    job.rank > 0 || job.size.is_some() || HYDRA.local_size.and_then(parse_variable) > Some(1)
}
