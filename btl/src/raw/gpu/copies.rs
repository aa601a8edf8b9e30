//! The copies that a device has given to GPUs.

use std::collections::VecDeque;

use bytelane_cuda::{Context, Event, Stream};

use super::JobId;
use crate::Result;

/// Each has a stream of its own, so that they overlap.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Flow {
    In,
    Out,
    /// Short copies that someone is waiting for.
    Urgent,
}

struct Queue {
    flow: Flow,
    stream: Stream,
    running: VecDeque<(Event, JobId)>,
    spare: Vec<Event>,
}

#[derive(Default)]
pub(super) struct Copies(Vec<Queue>);

impl Copies {
    fn queue(&mut self, context: Context, flow: Flow) -> Result<&mut Queue> {
        let is_it = |queue: &Queue| queue.flow == flow && queue.stream.context() == context;
        let position = self.0.iter().position(is_it).unwrap_or(self.0.len());
        if position == self.0.len() {
            let (running, spare) = Default::default();
            self.0.push(Queue { flow, stream: Stream::new(context)?, running, spare });
        }
        Ok(&mut self.0[position])
    }

    /// # Safety
    /// Both ranges must stay valid until the copy has ended, or [`wait`](Self::wait) has returned.
    pub(super) unsafe fn start(
        &mut self,
        (context, flow): (Context, Flow),
        from: *const [u8],
        to: *mut u8,
        job: JobId,
    ) -> Result<()> {
        let queue = self.queue(context, flow)?;
        let mut event = queue.spare.pop().map_or_else(|| Event::new(context), Ok)?;
        // SAFETY: the caller's promise. Without its event, the copy is waited for.
        unsafe { queue.stream.copy(to, from.cast(), from.len()) }?;
        queue.stream.record(&mut event).inspect_err(|_| _ = queue.stream.wait())?;
        queue.running.push_back((event, job));
        Ok(())
    }

    /// # Safety
    /// Both ranges must be valid.
    pub(super) unsafe fn copy_now(
        &mut self,
        context: Context,
        from: *const [u8],
        to: *mut u8,
    ) -> Result<()> {
        let stream = &self.queue(context, Flow::Urgent)?.stream;
        // SAFETY: the caller's promise, and the copy is waited for.
        unsafe { stream.copy(to, from.cast(), from.len()) }?;
        Ok(stream.wait()?)
    }

    pub(super) fn next_ended(&mut self) -> Option<(JobId, Result<()>)> {
        self.0.iter_mut().find_map(|queue| {
            let result = match queue.running.front()?.0.is_done() {
                Ok(false) => return None,
                ended => ended.map(drop).map_err(Into::into),
            };
            let (event, job) = queue.running.pop_front()?;
            queue.spare.push(event);
            Some((job, result))
        })
    }

    pub(super) fn are_running(&self) -> bool {
        self.0.iter().any(|queue| !queue.running.is_empty())
    }

    /// A failure is left for [`next_ended`](Self::next_ended) to report.
    pub(super) fn wait(&self) {
        self.0.iter().for_each(|queue| _ = queue.stream.wait());
    }
}
