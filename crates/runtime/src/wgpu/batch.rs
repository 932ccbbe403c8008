//! The dispatches and draws of one command encoder.

use std::panic::Location;

use kernscope_core::event::wgpu::{DISPATCH, PASS_COMMAND};
use kernscope_core::event::{Api, ApiCommand};
use wgpu::{BindGroup, CommandEncoder, ComputePass, QuerySet, RenderPass};

use crate::wgpu::backend::PendingLaunch;
use crate::wgpu::{Kernel, Reporter};
use crate::{Error, ResultToken};

/// A finished batch. Its launch number is that of its last dispatch.
pub type Launch = crate::Launch<()>;

/// A compute or a render pass.
pub trait Pass {
    /// Sets `group` as the bind group at `index`.
    fn bind(&mut self, index: u32, group: &BindGroup);
    /// Writes a timestamp to the query at `index` in `queries`.
    fn stamp(&mut self, queries: &QuerySet, index: u32);
}

macro_rules! impl_pass {
    ($($pass:ty),*) => {$(
        impl Pass for $pass {
            fn bind(&mut self, index: u32, group: &BindGroup) {
                self.set_bind_group(index, group, &[]);
            }

            fn stamp(&mut self, queries: &QuerySet, index: u32) {
                self.write_timestamp(queries, index);
            }
        }
    )*};
}

impl_pass!(ComputePass<'_>, RenderPass<'_>);

/// Allocates a channel slot for each dispatch or draw of one encoder. [`Self::finish`] schedules the readback.
#[must_use = "nothing is read back until the batch is finished"]
pub struct Batch {
    reporter: Reporter,
    pending_launches: Vec<PendingLaunch>,
    last_launch_number: u64,
}

impl Reporter {
    /// Begins a batch, for the dispatches and draws of one command encoder.
    pub fn batch(&self) -> Batch {
        Batch { reporter: self.clone(), pending_launches: Vec::new(), last_launch_number: 0 }
    }
}

impl Batch {
    /// Replaces `pass.dispatch_workgroups`. The kernel's pipeline and the program's bind groups must be set on `pass`.
    /// Returns the launch number, which identifies the dispatch in errors, traces and events, along with `label`.
    #[track_caller]
    pub fn dispatch(
        &mut self,
        pass: &mut ComputePass,
        kernel: &Kernel,
        label: &str,
        [x, y, z]: [u32; 3],
    ) -> Result<u64, Error> {
        self.record_launch(pass, kernel, label, [x, y, z], |pass| pass.dispatch_workgroups(x, y, z))
    }

    /// As [`Self::dispatch`], for the one indirect dispatch or draw that `record` encodes.
    #[track_caller]
    pub fn run<P: Pass>(
        &mut self,
        pass: &mut P,
        kernel: &Kernel,
        label: &str,
        record: impl FnOnce(&mut P),
    ) -> Result<u64, Error> {
        self.record_launch(pass, kernel, label, [0; 3], record)
    }

    #[track_caller]
    fn record_launch<P: Pass>(
        &mut self,
        pass: &mut P,
        kernel: &Kernel,
        label: &str,
        workgroup_counts: [u32; 3],
        record: impl FnOnce(&mut P),
    ) -> Result<u64, Error> {
        let (reports, scope) = (&self.reporter.reports, self.reporter.scope());
        let (backend, recorder) = (&reports.backend, scope.recorder());
        self.last_launch_number = recorder.allocate_launch_number();
        let Some(kernel) = &kernel.0 else {
            record(pass);
            return Ok(self.last_launch_number);
        };
        if !kernel.scope.is(scope) {
            return Err(Error::Invalid(
                "the shader and the batch were made with different scopes".to_owned(),
            ));
        }
        let launch = kernscope_core::Launch {
            number: self.last_launch_number,
            table: kernel.sites.id,
            kernel: recorder.intern_kernel_name(label),
            host_site: recorder.intern_caller(Location::caller()),
            size: std::array::from_fn(|axis| {
                u64::from(workgroup_counts[axis]) * u64::from(kernel.workgroup_size[axis])
            }),
            block: [0; 3],
        };
        let version = scope.read_settings().version;
        let current_channel = self
            .pending_launches
            .last_mut()
            .map(|pending| &mut pending.channel.host)
            .filter(|host| host.is_current(version))
            .filter(|host| {
                // The shader may be newer than the channel, which then has no capacity for its records.
                host.launch_table().launches().last().is_some_and(|last| last.launch.table == launch.table)
                    || host
                        .requested_layout
                        .can_serve(kernel.sites.requirements, &scope.read_settings().settings)
            });
        let allocation = match current_channel.and_then(|host| host.register_launch(&kernel.sites, launch)) {
            Some(allocation) => allocation,
            None => {
                // Collect completed batches here, so that a program which never polls still reuses its channels.
                backend.advance_readbacks(None);
                reports.with_result_queue(|result_queue| backend.collect_completed_batches(result_queue))?;
                let mut channel = backend.acquire_channel()?;
                let allocation = channel.host.register_launch(&kernel.sites, launch);
                let allocation = allocation.ok_or_else(|| {
                    Error::Channel("the dispatch's counters do not fit the channel".to_owned())
                })?;
                self.pending_launches.push(PendingLaunch {
                    channel,
                    batch: 0,
                    token: Default::default(),
                    commands: Vec::new(),
                    notices: Vec::new(),
                    map_status: None,
                });
                allocation
            }
        };
        let PendingLaunch { channel, commands, notices, .. } =
            self.pending_launches.last_mut().expect("the launch was registered in the last channel");
        for notice in &kernel.notices {
            if !notices.contains(notice) {
                notices.push(notice.clone());
            }
        }
        pass.bind(
            self.reporter.options.group,
            channel.get_or_create_bind_group(backend, kernel, allocation, launch.number)?,
        );
        let is_timed =
            channel.allocate_timestamp().map(|(queries, index)| pass.stamp(queries, index)).is_some();
        record(pass);
        channel.allocate_timestamp().inspect(|(queries, index)| pass.stamp(queries, *index));
        let command_type = ApiCommand {
            api: Api::Wgpu,
            code: if workgroup_counts == [0; 3] { PASS_COMMAND } else { DISPATCH },
        };
        commands.extend(backend.queue_id.map(|queue| {
            (recorder.record_launch(queue, command_type, &launch, kernel.workgroup_size), is_timed)
        }));
        Ok(self.last_launch_number)
    }

    /// Appends the readback commands to `encoder`, after its passes. Then submit the encoder as usual.
    pub fn finish(mut self, encoder: &mut CommandEncoder) -> Launch {
        let (backend, token) = (&self.reporter.reports.backend, ResultToken::default());
        for mut pending in self.pending_launches.drain(..) {
            pending.channel.encode_control_readback(backend, encoder);
            backend.in_flight.lock().push(PendingLaunch {
                batch: self.last_launch_number,
                token: token.downgrade(),
                ..pending
            });
        }
        Launch::new(self.reporter.reports.clone(), token, self.last_launch_number, ())
    }
}

impl Drop for Batch {
    fn drop(&mut self) {
        for mut pending in self.pending_launches.drain(..) {
            let launches = pending.channel.host.launch_table().format_launch_numbers();
            let message = format!(
                "the batch of {launches} was dropped without `Batch::finish`, so its records are not read back"
            );
            self.reporter.scope().recorder().record_warning(crate::NoticeKind::Unfetched, message);
            pending.channel.host.clear_launches();
        }
    }
}
