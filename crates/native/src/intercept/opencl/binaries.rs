//! Stores the build inputs of each binary returned to the application, because a binary has no sites and applications
//! cache binaries between runs. Inputs with no sources denote a program that had no sites.

use std::hash::BuildHasher;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use kernscope_capture::NoticeKind;
use kernscope_runtime::opencl::build::BuildInputs;
use kernscope_runtime::opencl::driver::Program;
use opencl_sys::CL_PROGRAM_BINARY_SIZES;
use rustc_hash::FxBuildHasher;

use super::arguments::borrow_slice;
use super::layer::Layer;
use super::program::{BuildState, BuildStep, Origin, TrackedProgram};

fn get_inputs_path(cache_directory: &Path, binary: &[u8]) -> PathBuf {
    let file_name =
        format!("{:x}-{:016x}{:08x}", binary.len(), FxBuildHasher.hash_one(binary), crc32fast::hash(binary));
    cache_directory.with_file_name("binaries-1").join(file_name)
}

fn store_build_inputs(cache_directory: &Path, binary: &[u8], build_inputs: &BuildInputs) -> io::Result<()> {
    let path = get_inputs_path(cache_directory, binary);
    let directory = path.parent().unwrap_or(cache_directory);
    std::fs::create_dir_all(directory)?;
    let mut file = tempfile::NamedTempFile::new_in(directory)?;
    file.write_all(&postcard::to_vec(build_inputs).map_err(io::Error::other)?)?;
    file.persist(&path).map(drop).map_err(|persist_error| persist_error.error)
}

pub fn load_build_inputs(cache_directory: &Path, binary: &[u8]) -> Option<BuildInputs> {
    postcard::from_bytes(&std::fs::read(get_inputs_path(cache_directory, binary)).ok()?).ok()
}

impl Layer {
    /// Returns the program to query for binaries, which must be the same as in a run without Kernscope.
    pub(super) fn get_uninstrumented_program(
        &self,
        tracked: &TrackedProgram,
        program: &Program,
    ) -> Option<Arc<Program>> {
        let build = tracked.get_build();
        if build.uninstrumented.is_some() || build.options.is_none() {
            return build.uninstrumented.clone();
        }
        let source = build.build_inputs.as_ref()?.sources.first()?;
        let (uninstrumented, _) =
            self.build_uninstrumented(source, &program.get_context().ok()?, &build.devices, BuildStep::Build);
        tracked.set_build(BuildState { uninstrumented: uninstrumented.clone(), ..BuildState::clone(&build) });
        uninstrumented
    }

    /// # Safety
    /// `binaries` must be the buffers that the driver has just filled with the binaries of `program`.
    pub(super) unsafe fn store_inputs_for_binaries(
        &self,
        program: &Program,
        binaries: *const *const u8,
        tracked: &TrackedProgram,
    ) {
        let (build, empty_inputs) =
            (tracked.get_build(), BuildInputs { sources: Vec::new(), link_options: None });
        let build_inputs = match (&build.build_inputs, &tracked.origin) {
            (Some(build_inputs), _) if build.has_sites => build_inputs,
            (Some(_), _) | (None, Origin::Source(_)) => &empty_inputs,
            (None, _) => return,
        };
        let sizes: Vec<usize> = program.get_info_list(CL_PROGRAM_BINARY_SIZES).unwrap_or_default();
        // SAFETY: the caller guarantees one pointer per size, each null or pointing to a filled buffer.
        let filled_buffers = unsafe { borrow_slice(binaries, sizes.len() as u32) }
            .iter()
            .zip(sizes)
            .filter(|(pointer, size)| !pointer.is_null() && *size > 0);
        for (&pointer, size) in filled_buffers {
            // SAFETY: as above.
            let binary = unsafe { std::slice::from_raw_parts(pointer, size) };
            if let Err(error) = store_build_inputs(&self.link.config.cache_directory, binary, build_inputs) {
                let message = format!(
                    "a binary's source could not be stored, so a run that loads the binary will not check it: {error}"
                );
                self.record_notice(NoticeKind::BinaryProgram, message);
            }
        }
    }
}
