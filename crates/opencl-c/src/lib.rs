//! The source pass for OpenCL C.
//!
//! It preprocesses the source itself, as kernels and their names are often made by macros. Then it turns
//! each form into code, and gives two hidden parameters to every function that can reach one. What only the
//! driver knows, such as whether `cl_khr_fp64` is defined, it asks by having a small probe built.
//!
//! ```
//! use kernscope_opencl_c::{Config, Source, instrument};
//!
//! let mut source = Source::new("bin.cl", b"kernel void k(int n) { KS_CHECK(n < 4, n); }", "");
//! let settings = Default::default();
//! let no_driver = &mut |_: &str, _: &str| Err("no driver".to_owned());
//! let program = instrument(&mut [&mut source], &mut Config::fixed(&settings), no_driver)?;
//! assert_eq!(program.table.sites()[0].name, "n < 4");
//! assert!(program.reaching.contains("k"));
//! # Ok::<(), kernscope_opencl_c::PassError>(())
//! ```

mod driver_macros;
mod emit;
mod forms;
mod functions;
mod lexer;
mod literal;
mod options;
mod parameters;
mod preprocess;
mod probe;
mod program;
mod record;
mod source;

use bumpalo::Bump;
pub use driver_macros::Probe;
use kernscope_core::{Settings, device};
pub use program::{Config, HIDDEN_PARAMETERS, Instrumented, MARK, PassError, Unit};
pub use source::Source;

/// Instruments the sources of one program: one, or those that are linked together.
pub fn instrument(
    sources: &mut [&mut Source],
    config: &mut Config,
    probe: Probe,
) -> Result<Instrumented, PassError> {
    let arena = Bump::new();
    let (mut units, stands_alone) = (Vec::new(), sources.len() == 1);
    for source in sources.iter_mut() {
        units.push(probe::preprocess(&arena, source, config.settings, stands_alone, probe)?);
    }
    if !sources.iter().any(|source| source.uses_kernscope()) {
        return Ok(Instrumented::default());
    }
    emit::program(&units, config)
}

/// The source with the forms off. `kernscope.h` must be on the include path if the source names it.
pub fn forms_off(source: &Source, settings: &Settings) -> String {
    let assert = if source.uses_our_assert { "#define assert(...) ((void)0)\n" } else { "" };
    let constants = device::catalog_constants(&settings.catalog);
    format!("#define KERNSCOPE_H\n{}{constants}{assert}#line 1\n{}", device::FORMS_OFF, source.text)
}
