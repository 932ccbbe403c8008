//! Lists the devices.

use std::ptr::null_mut;

use opencl_sys::{CL_DEVICE_NOT_FOUND, CL_DEVICE_TYPE_ALL, cl_platform_id};

use super::api::INSTALL_HINT;
use super::calls::call;
use super::{Api, Device, Result};
use crate::Error;

fn query_handles(
    query: impl Fn(u32, *mut cl_platform_id, *mut u32) -> Result<()>,
) -> Result<Vec<cl_platform_id>> {
    let mut count = 0;
    query(0, null_mut(), &mut count)?;
    let mut handles = vec![null_mut(); count as usize];
    if count > 0 {
        query(count, handles.as_mut_ptr(), null_mut())?;
    }
    Ok(handles)
}

impl Api {
    /// Lists the devices of all platforms. If there are none, the error says what to install.
    pub fn list_devices(&'static self) -> std::result::Result<Vec<Device>, Error> {
        // SAFETY: each `list` is null or has `capacity` elements.
        let platforms = query_handles(|capacity, list, count| unsafe {
            call!(self, clGetPlatformIDs(capacity, list, count))
        });
        let mut devices = Vec::new();
        for platform in platforms.unwrap_or_default() {
            // SAFETY: as above, and `platform` came from the loader.
            match query_handles(|capacity, list, count| unsafe {
                call!(self, clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, capacity, list, count))
            }) {
                // SAFETY: the driver has just listed the devices, and root devices are not reference-counted.
                Ok(raw) => devices.extend(raw.into_iter().map(|raw| unsafe { Device::from_raw(self, raw) })),
                Err(error) if error.status.0 == CL_DEVICE_NOT_FOUND => {}
                Err(error) => return Err(error.into()),
            }
        }
        if devices.is_empty() {
            Err(Error::NoDriver(format!("there is no OpenCL device; {INSTALL_HINT}")))
        } else {
            Ok(devices)
        }
    }
}
