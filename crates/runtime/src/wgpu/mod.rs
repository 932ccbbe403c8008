//! The wgpu back end. A [`Reporter`] creates instrumented shaders. A [`Batch`] allocates a channel slot for each
//! dispatch or draw of one command encoder, and the channel is read back without stalling the frame.

mod backend;
mod batch;
mod channel;
mod checks;
mod device;
mod reporter;
mod shader;

pub use batch::{Batch, Launch, Pass};
pub use reporter::{Options, Reporter};
pub use shader::{Kernel, Pipeline, Shader};
