//! The OpenCL back end: builds programs with the source pass, binds channels to kernels and reads them back. The loader
//! layer and the library both use it.

#[doc(hidden)]
pub mod build;
mod device_channel;
#[doc(hidden)]
pub mod driver;
#[doc(hidden)]
pub mod extents;
pub mod library;
#[doc(hidden)]
pub mod queue_channels;
mod write_through;
