//! The sizes and steps of `align.h` and `align.wgsl`, for the hosts that run them.

pub const BASES: usize = 16384;
pub const READS: usize = 2048;
/// The size of a `Batch` in words. The last `READS` words hold each read's aligned position, or -1.
pub const BATCH_WORDS: usize = BASES + READS * (48 + 1 + 8 + 8 + 1);
/// Each kernel's name and work item count, in launch order.
pub const STEPS: [(&str, usize); 5] =
    [("reference", BASES), ("reads", READS), ("locate", READS), ("score", READS), ("finish", READS)];

pub fn format_summary(batch: &[u32]) -> String {
    let aligned = batch[BATCH_WORDS - READS..].iter().filter(|&&position| position as i32 >= 0).count();
    format!("aligned {aligned} of {READS} reads")
}
