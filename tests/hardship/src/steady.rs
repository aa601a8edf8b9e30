//! The twin of `steady.c`.

use bytelane::{Job, Result, Tag};

use crate::payload::{Payload, TAG};
use crate::surroundings::{is_raised, raise_flag};

const WARM_UP_ROUNDS: usize = 10;
const CLOSING_ROUNDS: usize = 3;

/// On rank 0's messages of the last round.
const LAST: Tag = Tag::new(1);

pub fn run(seed: usize, lens: &[usize]) -> Result<()> {
    let job = Job::join()?;
    let (mut device, rank) = (job.device(0)?, job.rank());
    let others = || (1..job.size()).map(|distance| (rank + distance) % job.size());
    let mut received = vec![0; job.size() as usize];
    let mut room = vec![0; lens.iter().copied().max().unwrap_or(0)];
    let (mut round, mut closing, mut last_round) = (0, 0, usize::MAX);
    while round <= last_round {
        closing += usize::from(rank == 0 && round > WARM_UP_ROUNDS && is_raised("stop"));
        let tag = if closing == CLOSING_ROUNDS { LAST } else { TAG };
        let outgoing =
            Vec::from_iter(lens.iter().map(|&len| Payload(rank, seed, round).to_vec(len)));
        device.scope(|scope| {
            for peer in others() {
                outgoing.iter().try_for_each(|bytes| scope.send(peer, tag, bytes))?;
            }
            // A peer may be a round ahead.
            while others().any(|peer| received[peer as usize] / lens.len() <= round) {
                let envelope = scope.recv_into(&mut room)?;
                let count = &mut received[envelope.source.rank as usize];
                let (its_round, len) = (*count / lens.len(), lens[*count % lens.len()]);
                Payload(envelope.source.rank, seed, its_round).check(&room[..envelope.len], len);
                *count += 1;
                if envelope.tag == LAST {
                    last_round = its_round;
                }
            }
            Ok(())
        })?;
        if tag == LAST {
            last_round = round;
        }
        if rank == 0 && round == WARM_UP_ROUNDS {
            raise_flag("under-way");
        }
        round += 1;
    }
    device.close()?;
    job.leave()
}
