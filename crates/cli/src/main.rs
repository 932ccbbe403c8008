//! The `kernscope` executable.

fn main() -> std::process::ExitCode {
    kernscope_cli::run_from_arguments()
}
