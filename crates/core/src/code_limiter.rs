//! Limits the number of error codes that are counted separately, as a program may raise a new one in every launch.

use std::hash::Hash;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::ErrorCode;
use crate::layout::MAX_CODES;

/// Decides which codes are folded into [`ErrorCode::Other`]. `K` identifies a site.
#[derive(Clone, Debug)]
pub struct CodeLimiter<K> {
    codes_by_site: FxHashMap<K, FxHashSet<i64>>,
    code_count: usize,
}

impl<K> Default for CodeLimiter<K> {
    fn default() -> Self {
        Self { codes_by_site: FxHashMap::default(), code_count: 0 }
    }
}

/// The number of codes that are counted separately at one site.
pub const MAX_CODES_PER_SITE: usize = MAX_CODES as usize;
/// The same over all sites. Each site's first code is exempt.
pub const MAX_TOTAL_CODES: usize = 4096;

impl<K: Eq + Hash> CodeLimiter<K> {
    /// Returns `code`, or [`ErrorCode::Other`] if it is new and exceeds a limit. A code for which `is_in_catalog` holds
    /// is never folded, as it has a name and a severity of its own.
    pub fn fold_code(
        &mut self,
        get_site: impl FnOnce() -> K,
        code: ErrorCode,
        is_in_catalog: impl FnOnce(i64) -> bool,
    ) -> ErrorCode {
        let ErrorCode::Number(number) = code else { return code };
        let codes = self.codes_by_site.entry(get_site()).or_default();
        if codes.is_empty() || codes.len() < MAX_CODES_PER_SITE && self.code_count < MAX_TOTAL_CODES {
            self.code_count += usize::from(codes.insert(number));
        }
        if codes.contains(&number) || is_in_catalog(number) { code } else { ErrorCode::Other }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn total_limit_leaves_each_site_its_first_code() {
        let mut limiter = CodeLimiter::default();
        let separate_counts = Vec::from_iter((0..18).map(|site| {
            let codes = (0..300).map(|code| limiter.fold_code(|| site, ErrorCode::Number(code), |_| false));
            codes.filter(|&code| code != ErrorCode::Other).count()
        }));
        assert_eq!(separate_counts, [&[256; 16][..], &[1, 1]].concat());
    }
}
