//! Times work on a stream by a pair of events, so that the host need not wait for it.

use super::bindings::*;
use super::context::{Context, Owned};
use super::driver::DRIVER;
use crate::device::{Stopwatch, StreamId};
use crate::diagnostic::Result;
use std::sync::Arc;
use std::time::Duration;

pub struct EventPair {
    /// The first two fields are dropped while the context is alive.
    start: Owned<Handle>,
    end: Owned<Handle>,
    context: Arc<Context>,
    stream: StreamId,
}

impl EventPair {
    pub fn start(context: &Arc<Context>, stream: StreamId) -> Result<EventPair> {
        let current = context.enter()?;
        let (start, end) = (current.new_event(CU_EVENT_DEFAULT)?, current.new_event(CU_EVENT_DEFAULT)?);
        // SAFETY: the event is new, and a stream lasts as long as its context.
        unsafe { DRIVER.cuEventRecord(*start, current.stream(stream))? };
        Ok(EventPair { start, end, context: context.clone(), stream })
    }

    /// Whether the work has ended, so that it can be read with no wait.
    pub fn is_over(&self) -> bool {
        self.context.has_reached(&self.end)
    }
}

impl Stopwatch for EventPair {
    fn stop(&self) -> Result<()> {
        let current = self.context.enter()?;
        // SAFETY: the event lives as long as `self`, and the stream as long as the context.
        Ok(unsafe { DRIVER.cuEventRecord(*self.end, current.stream(self.stream)) }?)
    }

    fn read(&self) -> Result<Duration> {
        let _current = self.context.enter()?;
        // SAFETY: both events live as long as `self`.
        let milliseconds = unsafe {
            DRIVER.cuEventSynchronize(*self.end)?;
            DRIVER.cuEventElapsedTime(*self.start, *self.end)?
        };
        Ok(Duration::from_nanos((f64::from(milliseconds) * 1e6) as u64))
    }
}
