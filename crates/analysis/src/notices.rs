//! Notices derived from the whole capture.

use std::collections::{BTreeMap, BTreeSet};

use kernscope_capture::{Job, Notice, NoticeKind, Suppression};
use kernscope_core::Stages;

const MAX_LISTED_STAGES: usize = 20;

/// Returns the one of `known_names` that `name` may be a misspelling of.
pub(crate) fn find_nearest_name<'a>(
    name: &str,
    known_names: impl Iterator<Item = &'a str>,
) -> Option<&'a str> {
    let normalize = |name: &str| name.to_lowercase().replace(' ', "");
    let distances =
        known_names.map(|known| (strsim::damerau_levenshtein(&normalize(name), &normalize(known)), known));
    distances
        .min_by_key(|&(distance, _)| distance)
        .filter(|&(distance, _)| distance <= 2)
        .map(|(_, known)| known)
}

pub(crate) fn build_unmatched_suppression_notice(suppression: &Suppression) -> Notice {
    let (kind, glob) = (suppression.finding.get_label(), &suppression.glob);
    NoticeKind::Unmatched.with_message(format!("the suppression `{glob}` matches no {kind}"))
}

pub(crate) fn build_unknown_stage_notices(selected: &Stages, known_stages: &BTreeSet<String>) -> Vec<Notice> {
    let known_stages: Vec<&str> = known_stages.iter().map(String::as_str).collect();
    let build_notice = |glob: &str| {
        let nearest = find_nearest_name(glob, known_stages.iter().copied());
        let suggestion = nearest.map(|stage| format!("did you mean `{stage}`? ")).unwrap_or_default();
        let stage_list = match known_stages.len() {
            0 => "no kernel has a stage".to_owned(),
            1..=MAX_LISTED_STAGES => format!("the stages are {}", known_stages.join(", ")),
            stage_count => format!(
                "the stages are {} and {} more",
                known_stages[..MAX_LISTED_STAGES].join(", "),
                stage_count - MAX_LISTED_STAGES
            ),
        };
        NoticeKind::UnknownStage.with_message(format!("`{glob}` matches no stage; {suggestion}{stage_list}"))
    };
    selected.unmatched(&known_stages).into_iter().map(build_notice).collect()
}

/// `jobs` has one element for each rank's file. Each attempt at a job is checked alone, so that its files cannot stand
/// in for another's.
pub(crate) fn build_missing_ranks_notice(jobs: &[Job]) -> Option<Notice> {
    let mut attempts = BTreeMap::<&str, Vec<&Job>>::new();
    jobs.iter().for_each(|job| attempts.entry(&job.id).or_default().push(job));
    attempts.values().find_map(|jobs| check_attempt(jobs))
}

/// Where the job's size is not known, only gaps show.
fn check_attempt(jobs: &[&Job]) -> Option<Notice> {
    let present = BTreeSet::from_iter(jobs.iter().map(|job| u64::from(job.rank)));
    let size = jobs.iter().filter_map(|job| job.size).map(u64::from).fold(present.last()? + 1, u64::max);
    let first_missing = (0..size).find(|rank| !present.contains(rank))?;
    Some(NoticeKind::Uninstrumented.with_message(format!(
        "{} of the job's {size} ranks left no file in the capture, so their errors are not known; the first is rank {first_missing}",
        size - present.len() as u64
    )))
}
