//! A match takes no more instructions as the queues grow long. They are counted by single-stepping a child.

use std::hint::black_box;
use std::ptr;

use super::{receive, start};
use crate::Peer;
use crate::base::envelope::Envelope;
use crate::matching::pattern::SHAPES;
use crate::matching::queues::FEW;
use crate::matching::{Action, Header, Matcher, Pattern};
use crate::messaging::Channel;

const DEEP: usize = 100_000;

fn count_instructions(work: impl FnOnce()) -> u64 {
    let (nothing, mut status) = (ptr::null_mut::<libc::c_void>(), 0);
    // SAFETY: the child only computes, and exits without unwinding.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::ptrace(libc::PTRACE_TRACEME, 0, nothing, nothing);
            libc::raise(libc::SIGSTOP);
            crate::base::error::abort_on_panic(work);
            libc::_exit(0);
        }
        let steps = (0..1_000_000).take_while(|_| {
            libc::waitpid(child, &mut status, libc::WUNTRACED) == child
                && libc::WIFSTOPPED(status)
                && libc::ptrace(libc::PTRACE_SINGLESTEP, child, nothing, nothing) == 0
        });
        let steps = steps.count() as u64;
        if libc::WIFSTOPPED(status) {
            libc::kill(child, libc::SIGKILL);
        }
        assert_eq!(status, 0, "the child failed, or was cut short after {steps} instructions");
        steps
    }
}

fn arrive(matcher: &mut Matcher<()>, envelope: Envelope) {
    matcher.arrive((Peer::FIRST, Channel::Matched), Header::eager(envelope, 0, 8), || ());
}

fn post(matcher: &mut Matcher<()>, number: usize, envelope: Envelope, shape: usize) {
    let (source, tag) =
        ((shape & 1 == 0).then_some(envelope.source), (shape & 2 == 0).then_some(envelope.tag));
    start(matcher, Pattern { context: envelope.context, source, tag }, receive(number, 8));
}

/// That of one receive and its message, behind `depth - 1` others that do not fit.
fn cost(depth: usize, is_unexpected: bool, shape: usize) -> u64 {
    let mut matcher = Matcher::new(usize::MAX);
    for number in 1..depth {
        // Only another context escapes a receive with two wildcards.
        let context = u32::from(shape == SHAPES - 1 || number % SHAPES == SHAPES - 1);
        let other = Envelope { context, source: number as u32, tag: number as i32 };
        match is_unexpected {
            true => arrive(&mut matcher, other),
            false => post(&mut matcher, number, other, number % SHAPES),
        }
    }
    let mut match_one = || {
        let envelope = black_box(Envelope::default());
        if is_unexpected {
            arrive(&mut matcher, envelope);
        }
        post(&mut matcher, 0, envelope, shape);
        if !is_unexpected {
            arrive(&mut matcher, envelope);
        }
        assert!(matches!(matcher.next_action(), Some(Action::Deliver(_))));
    };
    // The tables reach their sizes.
    (0..2).for_each(|_| match_one());
    count_instructions(match_one) - count_instructions(|| {})
}

#[test]
fn a_match_costs_the_same_at_any_depth() {
    for is_unexpected in [false, true] {
        for shape in 0..SHAPES {
            // A short queue is searched in turn, and a longer one by its index.
            let costs = [1, FEW, 2 * FEW, DEEP].map(|depth| cost(depth, is_unexpected, shape));
            let [one, few, indexed, deep] = costs;
            let figures = format!("unexpected {is_unexpected}, shape {shape}: {costs:?}");
            println!("{figures}");
            assert!(one <= few && few <= indexed && 2 * deep <= 3 * indexed, "{figures}");
        }
    }
}
