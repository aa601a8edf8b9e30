//! The twin of `waits.c`, for the kinds that are not MPI's alone.

use bytelane::Tag;
use bytelane::comm::Sum;

use crate::surroundings::{await_flag, raise_flag};

pub fn run(kind: &str) -> bytelane::Result<()> {
    bytelane::run(|world| {
        let (rank, last, long) = (world.rank(), world.size() - 1, vec![0u8; 1 << 20]);
        world.send_recv(last - rank, &long, last - rank, Tag::new(0))?;
        world.barrier()?;
        raise_flag(&format!("waiting-{rank}"));
        match kind {
            "wrong_tag" if rank == 0 => _ = world.recv::<u8>(last, Tag::new(7))?,
            "wrong_tag" if rank == last => world.send(0, Tag::new(8), &[0u8; 8])?,
            "all_send_first" => world.send((rank + 1) % world.size(), Tag::new(3), &long)?,
            "wrong_communicator" => {
                let copy = world.duplicate()?;
                copy.barrier()?;
                if rank == last { &copy } else { world }.barrier()?;
            }
            "straggler" => {
                (rank == last).then(|| await_flag("stop"));
                world.all_reduce(rank, Sum)?;
            }
            "aborts" if rank == last => {
                await_flag("stop");
                world.job().abort(5, "it was told to");
            }
            _ => {}
        }
        world.barrier()
    })
}
