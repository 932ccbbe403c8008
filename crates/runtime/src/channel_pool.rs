//! Idle channels, kept for reuse.

use kernscope_core::ChannelRequirements;
use parking_lot::Mutex;

use crate::{Channel, Scope};

/// Enough for the frames that are in flight at once. It also bounds how far a program runs ahead of the supervisor.
const MAX_IDLE_CHANNELS: usize = 4;

/// `C` is a back end's channel with its device memory. Dropping one calls the driver, so none is dropped under the lock.
pub(crate) struct ChannelPool<C>(Mutex<Vec<C>>);

impl<C> Default for ChannelPool<C> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<C: AsRef<Channel>> ChannelPool<C> {
    /// A free channel that serves `demand` under the scope's settings. With `may_block`, a full pool waits for the
    /// supervisor to free one.
    pub fn acquire_channel(&self, scope: &Scope, demand: ChannelRequirements, may_block: bool) -> Option<C> {
        loop {
            let mut idle = self.0.lock();
            let free = idle.iter().rposition(|channel| channel.as_ref().is_free());
            let index = free.or((may_block && idle.len() >= MAX_IDLE_CHANNELS).then_some(0))?;
            let channel = idle.remove(index);
            drop(idle);

            let host = channel.as_ref();
            if host.wait_until_free()
                && host.requested_layout.can_serve(demand, &scope.read_settings().settings)
            {
                return Some(channel);
            }
        }
    }

    /// Keeps `channel` unless it is damaged, and evicts the oldest if that makes too many.
    pub fn release_channel(&self, channel: C) {
        if channel.as_ref().is_damaged {
            return;
        }
        let mut idle = self.0.lock();
        idle.push(channel);
        let evicted = (idle.len() > MAX_IDLE_CHANNELS).then(|| idle.remove(0));
        drop(idle);
        drop(evicted);
    }

    #[cfg_attr(
        not(feature = "opencl"),
        expect(dead_code, reason = "only OpenCL counts a buffer's references")
    )]
    pub fn clear(&self) {
        let idle = std::mem::take(&mut *self.0.lock());
        drop(idle);
    }
}

#[cfg(test)]
mod tests {
    use kernscope_core::{ChannelLayout, Site, SiteKind, SiteTable};

    use super::*;

    impl AsRef<Channel> for Channel {
        fn as_ref(&self) -> &Channel {
            self
        }
    }

    fn open_channel(scope: &Scope) -> Channel {
        let layout = ChannelLayout::new(ChannelRequirements::default(), 1, &scope.read_settings().settings);
        Channel::open(scope, layout, false).unwrap()
    }

    #[test]
    fn pool_keeps_the_newest_undamaged_channels() {
        let scope = Scope::new().unwrap();
        let pool = ChannelPool::default();
        for index in 1..=7 {
            let mut channel = open_channel(&scope);
            channel.is_damaged = index == 6;
            pool.release_channel(channel);
        }

        let channels =
            std::iter::from_fn(|| pool.acquire_channel(&scope, ChannelRequirements::default(), true));
        assert_eq!(Vec::from_iter(channels.map(|channel| channel.id())), [7, 5, 4, 3]);
    }

    #[test]
    fn channel_that_is_too_small_is_not_reused() {
        let scope = Scope::new().unwrap();
        let pool = ChannelPool::default();
        pool.release_channel(open_channel(&scope));

        let table = SiteTable::from(vec![Site { kind: SiteKind::RaiseCode, ..Site::default() }; 500]);
        assert!(pool.acquire_channel(&scope, ChannelRequirements::new(&table), false).is_none());
    }
}
