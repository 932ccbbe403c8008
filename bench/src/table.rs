//! Runs and times commands, and prints rows.

use std::io::Read;
use std::process::{Command, Stdio};
use std::time::Instant;

use kernscope_examples::Result;

pub struct Measurement {
    pub nanoseconds: f64,
    /// The peak RSS of the largest process.
    pub peak_bytes: u64,
    pub stderr: String,
}

/// Runs `command` to completion. Returns an error if its exit status is nonzero.
pub fn measure_command(command: &mut Command) -> Result<Measurement> {
    let (start_time, mut stderr) = (Instant::now(), String::new());
    let mut child = command.stderr(Stdio::piped()).spawn()?;
    child.stderr.take().ok_or("the child's stderr is not piped")?.read_to_string(&mut stderr)?;
    // SAFETY: all-zero bytes are a valid `rusage`, and `child` is an unreaped child of this process.
    let (status, usage) = unsafe {
        let (mut status, mut usage) = (0, std::mem::zeroed::<libc::rusage>());
        libc::wait4(child.id() as i32, &mut status, 0, &mut usage);
        (status, usage)
    };
    if status != 0 {
        return Err(format!("{command:?} failed:\n{stderr}").into());
    }
    Ok(Measurement {
        nanoseconds: start_time.elapsed().as_nanos() as f64,
        peak_bytes: 1024 * usage.ru_maxrss as u64,
        stderr,
    })
}

fn compute_median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

pub fn format_duration(nanoseconds: f64) -> String {
    let (scale, unit) = [(1e9, "s"), (1e6, "ms"), (1e3, "µs"), (1.0, "ns")]
        .into_iter()
        .find(|(scale, _)| nanoseconds >= *scale)
        .unwrap_or((1e-3, "ps"));
    let value = nanoseconds / scale;
    format!("{value:.*} {unit}", usize::from(value < 100.0) + usize::from(value < 10.0))
}

pub fn print_heading(title: &str) {
    println!(
        "\n### {title}\n\n| What | Against | Kernscope | Other | Ratio (middle half) | Peak |\n| --- | --- | --- | --- | --- | --- |"
    );
}

/// `pairs` has the Kernscope time and the baseline time of each round; the first round is a warm-up. Times are divided
/// by `unit_count`.
pub fn print_row(title: &str, baseline_name: &str, pairs: &[[f64; 2]], unit_count: usize, peak_bytes: u64) {
    let pairs = &pairs[1..];
    let [kernscope_time, baseline_time] = [0, 1]
        .map(|side| format_duration(compute_median(pairs.iter().map(|pair| pair[side])) / unit_count as f64));
    let mut ratios =
        Vec::from_iter(pairs.iter().map(|[kernscope_time, baseline_time]| kernscope_time / baseline_time));
    ratios.sort_by(f64::total_cmp);
    let [lower_quartile, median, upper_quartile] =
        [1, 2, 3].map(|quartile| ratios[ratios.len() * quartile / 4]);
    let ratio = match median {
        ..0.8 => format!(
            "{:.1} times faster ({:.1} to {:.1})",
            1.0 / median,
            1.0 / upper_quartile,
            1.0 / lower_quartile
        ),
        _ => format!("{median:.2} of its time ({lower_quartile:.2} to {upper_quartile:.2})"),
    };
    println!(
        "| {title} | {baseline_name} | {kernscope_time} | {baseline_time} | {ratio} | {} MB |",
        peak_bytes >> 20
    );
}
