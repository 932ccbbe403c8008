//! Finds the retain calls of a leaked object that no release matches.

use std::sync::Arc;

use kernscope_capture::NameTable;
use kernscope_core::HostSite;
use rustc_hash::FxHashMap;

/// A host site, and the sum of the references that it added.
type SiteSum = (Arc<HostSite>, i64);

/// The sum of the references that each host site added to one object.
pub(crate) type ReferenceChanges = FxHashMap<u32, i64>;

/// Returns the sites whose retains may be the leaked references, each with its number of unmatched retains.
///
/// A release does not say which reference it drops. It is matched with a retain or the creation in the same function,
/// or else with a site that retained equally often.
pub(crate) fn find_unmatched_retains(
    created_at: &Arc<HostSite>,
    changes: &ReferenceChanges,
    names: &NameTable,
) -> Vec<(Arc<HostSite>, u64)> {
    let mut sums = Vec::<SiteSum>::new();
    let mut changes = Vec::from_iter(changes);
    changes.sort_unstable();
    for (&id, &delta) in changes {
        let site = names.get_host_site(id);
        match sums.iter_mut().find(|(other, _)| *other == site) {
            Some((_, sum)) => *sum = sum.saturating_add(delta),
            None => sums.push((site, delta)),
        }
    }
    let (mut retains, mut releases): (Vec<_>, Vec<_>) = sums.into_iter().partition(|(_, sum)| *sum > 0);

    // The creation comes last, so that a retain and a release in its function cancel each other.
    retains.insert(0, (created_at.clone(), 1));
    let rules: [fn(&SiteSum, &SiteSum) -> bool; 2] = [
        |(retain, _), (release, _)| {
            retain.function.is_some()
                && (&retain.function, &retain.file) == (&release.function, &release.file)
        },
        |(_, retain_count), (_, release_count)| {
            *retain_count > 1 && *retain_count == release_count.saturating_neg()
        },
    ];
    for is_match in rules {
        for release in &mut releases {
            for retain in retains.iter_mut().rev() {
                if is_match(retain, release) {
                    let matched_count = retain.1.min(release.1.saturating_neg());
                    retain.1 -= matched_count;
                    release.1 += matched_count;
                }
            }
        }
    }

    retains
        .into_iter()
        .skip(1)
        .filter(|(_, count)| *count > 0)
        .map(|(site, count)| (site, count as u64))
        .collect()
}
