//! Records when the program's event callbacks are registered, called and finished.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use kernscope_capture::{Callback, CaptureEntry, ObjectKind};
use kernscope_core::event::Status;
use opencl_sys::CL_SUCCESS;

use super::layer::Layer;
use super::misuse::Completion;
use crate::intercept::common::Handle;

pub type EventCallback = unsafe extern "C" fn(Handle, i32, Handle);

static LAST_CALLBACK_ID: AtomicU64 = AtomicU64::new(0);

struct Registration {
    id: u64,
    /// `None` if the layer does not track the event.
    event_id: Option<u64>,
    callback: EventCallback,
    user_data: Handle,
}

unsafe extern "C" fn run_callback(event: Handle, status: i32, registration: Handle) {
    // SAFETY: `registration` came from `Box::into_raw`, and the driver calls this once.
    let Registration { id, event_id, callback, user_data } = *unsafe { Box::from_raw(registration.cast()) };
    let layer = Layer::get_if_connected();
    if let Some(layer) = layer {
        layer.record_entry(CaptureEntry::CallbackStarted {
            id,
            thread: nix::unistd::gettid().as_raw() as u32,
        });
        if Status(status).has_ended() {
            layer.misuse.record_completion(layer, Completion::from_event(&event_id));
        }
    }
    // SAFETY: these are the application's callback and user data, with the driver's arguments.
    unsafe { callback(event, status, user_data) };
    layer.inspect(|layer| layer.record_entry(CaptureEntry::CallbackEnded { id }));
}

impl Layer {
    /// Has `register` set a wrapper of `callback`, and returns its status.
    ///
    /// # Safety
    /// If `register` succeeds, its callback may be called once, with its user data. Otherwise it must never be called.
    pub(super) unsafe fn register_callback(
        &self,
        event_id: Option<u64>,
        callback: EventCallback,
        user_data: Handle,
        register: impl FnOnce(EventCallback, Handle) -> i32,
    ) -> i32 {
        let id = LAST_CALLBACK_ID.fetch_add(1, Relaxed) + 1;
        let argument = self.objects.lock().find_object(user_data).map(|info| info.id);
        self.record_entry(CaptureEntry::CallbackRegistered(Callback {
            id,
            event: event_id.unwrap_or(0),
            function: self.get_function_site(callback as usize),
            host_site: self.get_host_site(),
            argument_event: argument
                .filter(|object| object.kind == ObjectKind::Event)
                .map_or(0, |object| object.number),
        }));

        let registration = Box::into_raw(Box::new(Registration { id, event_id, callback, user_data }));
        let status = register(run_callback, registration.cast());
        if status != CL_SUCCESS {
            // SAFETY: the driver rejected the callback, so this is the box's only owner.
            drop(unsafe { Box::from_raw(registration) });
            self.record_entry(CaptureEntry::CallbackEnded { id });
        }
        status
    }
}
