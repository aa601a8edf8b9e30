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
    /// Events that follow the program's default stream.
    Marks,
}

struct Queue {
    flow: Flow,
    stream: Stream,
    running: VecDeque<(Event, JobId)>,
    spare: Vec<Event>,
}

impl Queue {
    /// Has `job` end with all that is queued so far.
    fn record(&mut self, job: JobId) -> Result<()> {
        let mut event = self.spare.pop().map_or_else(|| Event::new(self.stream.context()), Ok)?;
        self.stream.record(&mut event)?;
        self.running.push_back((event, job));
        Ok(())
    }
}

#[derive(Default)]
pub(super) struct Copies(Vec<Queue>);

impl Copies {
    fn queue(&mut self, context: Context, flow: Flow) -> Result<&mut Queue> {
        let is_it = |queue: &Queue| queue.flow == flow && queue.stream.context() == context;
        let position = self.0.iter().position(is_it).unwrap_or(self.0.len());
        if position == self.0.len() {
            let (running, spare) = Default::default();
            let create = if flow == Flow::Marks { Stream::blocking } else { Stream::new };
            self.0.push(Queue { flow, stream: create(context)?, running, spare });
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
        // SAFETY: the caller's promise. Without its event, the copy is waited for.
        unsafe { queue.stream.copy(to, from.cast(), from.len()) }?;
        queue.record(job).inspect_err(|_| _ = queue.stream.wait())
    }

    /// Has `job` end with the work that is on the context's default stream now.
    pub(super) fn mark_default_stream(&mut self, context: Context, job: JobId) -> Result<()> {
        self.queue(context, Flow::Marks)?.record(job)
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
        self.copying().any(|queue| !queue.running.is_empty())
    }

    /// A failure is left for [`next_ended`](Self::next_ended) to report.
    pub(super) fn wait(&self) {
        self.copying().for_each(|queue| _ = queue.stream.wait());
    }

    /// A mark lasts as long as the program's kernels, so nothing spins or blocks for one.
    fn copying(&self) -> impl Iterator<Item = &Queue> {
        self.0.iter().filter(|queue| queue.flow != Flow::Marks)
    }
}
