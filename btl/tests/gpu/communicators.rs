//! Typed messages to and from a GPU.

use bytelane::gpu::Kind;
use bytelane::{Comm, Error, Result};

use crate::ranks::processes;
use crate::support::*;
use crate::{buffer, on_gpu};

fn swap_typed_messages(world: &Comm) -> Result<()> {
    let (own, other) = (world.rank() as usize, 1 - world.rank());
    for (kind, len) in [Kind::Host, Kind::Device].into_iter().flat_map(|it| [(it, 8), (it, LONG)]) {
        let (source, mut room) = (on_gpu(payload(own, len)), buffer(kind, &vec![0; len]));
        world.scope(|scope| {
            scope.send_gpu::<f32>(other, TAG, &source)?;
            assert!(matches!(
                world.recv_gpu::<u32>(other, TAG, &mut room),
                Err(Error::Mismatch(_))
            ));
            world.recv_gpu::<f32>(other, TAG, &mut room)
        })?;
        assert_same(&room.to_vec().unwrap(), payload(other as usize, len));

        // A receive that is dropped has fetched the message to the host.
        let send = world.start_send(other, TAG, payload(own + 2, len).to_vec());
        let dropped = world.start_recv::<u8>(other, TAG);
        while !dropped.is_ready() {}
        drop(dropped);
        world.scope(|scope| scope.recv_gpu::<u8>(other, TAG, &mut room))?;
        assert_same(&room.to_vec().unwrap(), payload(other as usize + 2, len));
        send.wait()?;

        match own {
            0 => world.send_gpu::<u8>(1, TAG, &source)?,
            _ => assert_same(&world.recv(0, TAG)?.0, payload(0, len)),
        }
    }
    assert!(matches!(world.send_gpu::<f64>(other, TAG, &on_gpu(&[0; 4])), Err(Error::Invalid(_))));
    Ok(())
}

#[test]
fn typed_messages_move_on_one_node() {
    processes(2, &[], &[], |job| job.run(swap_typed_messages).unwrap());
}

#[test]
fn typed_messages_move_across_the_network() {
    processes(2, &[], NETWORK, |job| job.run(swap_typed_messages).unwrap());
}
