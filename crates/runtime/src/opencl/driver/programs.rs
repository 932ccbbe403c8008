//! Building programs.

use std::ffi::CString;
use std::ptr::{null, null_mut};

use opencl_sys::*;

use super::build_log::relocate_messages;
use super::calls::call;
use super::object::{create, decode_c_string, query_variable_length};
use super::{ApiError, Context, Device, Kernel, Program, Result};

/// A build that failed.
#[derive(Clone, Debug)]
pub struct BuildFailure {
    pub api_error: ApiError,
    pub log: String,
}

impl From<ApiError> for BuildFailure {
    fn from(api_error: ApiError) -> Self {
        Self { api_error, log: String::new() }
    }
}

impl std::fmt::Display for BuildFailure {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{}\n{}", self.api_error, self.log.trim())
    }
}

fn to_c_string(text: impl AsRef<[u8]>) -> CString {
    CString::new(Vec::from_iter(text.as_ref().iter().map(|&byte| if byte == 0 { b' ' } else { byte })))
        .unwrap_or_default()
}

fn collect_raw_handles<'a, K: super::Kind + 'a>(
    objects: impl IntoIterator<Item = &'a super::Object<K>>,
) -> Vec<cl_program> {
    objects.into_iter().map(|object| object.raw).collect()
}

impl Context {
    pub fn create_program(&self, text: impl AsRef<[u8]>) -> Result<Program> {
        // A length of 0 would mean that `text` is NUL-terminated.
        let text = if text.as_ref().is_empty() { b" " } else { text.as_ref() };
        let (mut start, length) = (text.as_ptr().cast(), text.len());
        // SAFETY: there is one string, of this length.
        unsafe { create!(self.api, clCreateProgramWithSource(self.raw, 1, &mut start, &length)) }
            .map(|program| self.track_object(program))
    }

    pub fn link(
        &self,
        devices: &[Device],
        options: impl AsRef<[u8]>,
        units: &[Program],
    ) -> std::result::Result<Program, BuildFailure> {
        let (device_list, unit_list, options) =
            (collect_raw_handles(devices), collect_raw_handles(units), to_c_string(options));
        let (device_count, unit_count, mut status) =
            (devices.len() as u32, units.len() as u32, CL_INVALID_OPERATION);
        // SAFETY: the lists hold live objects and have these lengths, and this function owns a returned program.
        let program = self.api.0.clLinkProgram.and_then(|link| unsafe {
            let raw = link(
                self.raw,
                device_count,
                device_list.as_ptr(),
                options.as_ptr(),
                unit_count,
                unit_list.as_ptr(),
                None,
                null_mut(),
                &mut status,
            );
            (!raw.is_null()).then(|| Program::from_raw(self.api, raw))
        });
        let api_error = ApiError { call: "clLinkProgram", status: kernscope_core::event::Status(status) };
        match program {
            Some(program) if status == CL_SUCCESS => Ok(self.track_object(program)),
            program => Err(BuildFailure {
                api_error,
                log: program.map(|program| program.get_build_log(devices)).unwrap_or_default(),
            }),
        }
    }
}

impl Program {
    fn attach_build_log(
        &self,
        devices: &[Device],
        result: Result<()>,
    ) -> std::result::Result<(), BuildFailure> {
        result.map_err(|api_error| {
            let source = self.get_info_string(CL_PROGRAM_SOURCE).unwrap_or_default();
            BuildFailure { api_error, log: relocate_messages(&self.get_build_log(devices), &source) }
        })
    }

    pub fn build(
        &self,
        devices: &[Device],
        options: impl AsRef<[u8]>,
    ) -> std::result::Result<(), BuildFailure> {
        let (device_list, options) = (collect_raw_handles(devices), to_c_string(options));
        // SAFETY: the list is of live devices, with this length.
        self.attach_build_log(devices, unsafe {
            call!(
                self.api,
                clBuildProgram(
                    self.raw,
                    device_list.len() as u32,
                    device_list.as_ptr(),
                    options.as_ptr(),
                    None,
                    null_mut()
                )
            )
        })
    }

    pub fn compile(
        &self,
        devices: &[Device],
        options: impl AsRef<[u8]>,
        headers: &[(Vec<u8>, Program)],
    ) -> std::result::Result<(), BuildFailure> {
        let (device_list, options) = (collect_raw_handles(devices), to_c_string(options));
        let (programs, names) = (
            collect_raw_handles(headers.iter().map(|header| &header.1)),
            Vec::from_iter(headers.iter().map(|header| to_c_string(&header.0))),
        );
        let mut name_list: Vec<_> = names.iter().map(|name| name.as_ptr()).collect();
        let (programs, names) = if headers.is_empty() {
            (null(), null_mut())
        } else {
            (programs.as_ptr(), name_list.as_mut_ptr())
        };
        // SAFETY: the lists are of live objects and of C strings, with these lengths.
        self.attach_build_log(devices, unsafe {
            call!(
                self.api,
                clCompileProgram(
                    self.raw,
                    device_list.len() as u32,
                    device_list.as_ptr(),
                    options.as_ptr(),
                    headers.len() as u32,
                    programs,
                    names,
                    None,
                    null_mut()
                )
            )
        })
    }

    /// Returns the first non-empty build log of `devices`.
    pub fn get_build_log(&self, devices: &[Device]) -> String {
        let get_device_log = |device: &Device| {
            // SAFETY: both objects are alive, and `query_variable_length` passes a buffer of `capacity` bytes.
            query_variable_length(|capacity, value, size| unsafe {
                call!(
                    self.api,
                    clGetProgramBuildInfo(self.raw, device.raw, CL_PROGRAM_BUILD_LOG, capacity, value, size)
                )
            })
        };
        devices
            .iter()
            .filter_map(|device| get_device_log(device).ok())
            .map(decode_c_string)
            .find(|log| !log.trim().is_empty())
            .unwrap_or_default()
    }

    pub fn create_kernel(&self, name: &str) -> Result<Kernel> {
        // SAFETY: the program is alive, and the name is a C string.
        unsafe { create!(self.api, clCreateKernel(self.raw, to_c_string(name).as_ptr())) }
    }
}
