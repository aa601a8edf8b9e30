//! A peer's end fails what involves it, and nothing else.

use std::thread;

use bytelane::{AtomicOp, Error, Failed, Job};
use bytelane_tests::die;

use crate::ranks::{Changes, processes};
use crate::support::*;

fn kill_a_receiver(changes: Changes<'_>) {
    processes(3, &[2], changes, |job| {
        let mut device = job.device(0).unwrap();
        let window = device.window(8).unwrap();
        if job.rank() == 2 {
            // It is told through its window, since receiving would make room.
            device.send(0, TAG, b"last words").unwrap();
            while contents(&window) == [0; 8] {
                thread::sleep(BRIEF / 10);
            }
            die();
        }
        if job.rank() == 0 {
            expect(&mut device, b"last words");
            let post = |device: &mut bytelane::Device, len| {
                let buffer = buffer_of(device, payload(len, len));
                (len, device.post_send(2, TAG, buffer).unwrap())
            };
            let offered = post(&mut device, LONG);
            fill_queue(&mut device, 2);
            let tickets = [offered, post(&mut device, KIB), post(&mut device, LONG)];
            let blocked = device.scope(|scope| {
                scope.send(2, TAG, payload(0, LONG))?;
                scope.put(&[1; 8], window.on(2)?)
            });
            assert_matches!(blocked, Err(Error::PeerLost { .. }));
            for (len, ticket) in tickets {
                let Failed { error, buffer, .. } = device.wait(ticket).unwrap_err();
                assert_matches!(error, Error::PeerLost { .. });
                assert_same(&buffer.unwrap(), payload(len, len));
            }
        }
        assert_matches!(device.recv(), Err(Error::PeerLost { peer, .. }) if peer.process.rank == 2);
        for len in [8, LONG] {
            assert_matches!(device.send(2, TAG, payload(0, len)), Err(Error::PeerLost { .. }));
        }
        let atomic = device.atomic(window.on(2).unwrap(), AtomicOp::Add(1));
        assert_matches!(atomic, Err(Error::PeerLost { .. }));

        // Rank 0 sends only once rank 1 has heard of the death.
        if job.rank() == 0 {
            while contents(&window) == [0; 8] {
                thread::sleep(BRIEF / 10);
            }
            device.send(1, TAG, payload(1, LONG)).unwrap();
        } else {
            device.put(&[1; 8], window.on(0).unwrap()).unwrap();
            expect(&mut device, payload(1, LONG));
        }
        device.close().unwrap();
        assert_matches!(job.leave(), Err(_));
    });
}

#[test]
fn a_killed_receivers_buffers_come_back_and_others_carry_on() {
    kill_a_receiver(&[]);
}

#[test]
fn a_killed_receivers_buffers_come_back_without_single_copy() {
    kill_a_receiver(TWO_COPIES);
}

#[test]
fn a_killed_remote_receivers_buffer_comes_back_and_others_carry_on() {
    processes(3, &[2], &[NETWORK, &[("peer_timeout", "3s")]].concat(), |job| {
        let mut device = job.device(0).unwrap();
        let window = device.window(8).unwrap();
        if job.rank() == 1 {
            // It may hear of the death first.
            while device.recv().is_err() {}
            return device.send(0, TAG, payload(1, LONG)).unwrap();
        }
        if job.rank() == 2 {
            device.send(0, TAG, b"last words").unwrap();
            while contents(&window) == [0; 8] {
                thread::sleep(BRIEF / 10);
            }
            die();
        }
        expect(&mut device, b"last words");
        let buffer = buffer_of(&mut device, payload(2, LONG));
        let ticket = device.post_send(2, TAG, buffer).unwrap();
        // It may die before it has answered.
        _ = device.put(&[1; 8], window.on(2).unwrap());
        let Failed { error, buffer, .. } = device.wait(ticket).unwrap_err();
        assert_matches!(error, Error::PeerLost { peer, .. } if peer.process.rank == 2);
        assert_same(&buffer.unwrap(), payload(2, LONG));
        assert_matches!(device.recv(), Err(Error::PeerLost { .. }));
        assert_matches!(device.send(2, TAG, b"later"), Err(Error::PeerLost { .. }));
        device.send(1, TAG, b"carry on").unwrap();
        expect(&mut device, payload(1, LONG));
    });
}

#[test]
fn a_peer_that_died_before_any_contact_fails_the_first_send() {
    processes(2, &[1], &[], |job| {
        if job.rank() == 1 {
            die();
        }
        thread::sleep(20 * BRIEF);
        let error = job.device(0).unwrap().send(1, TAG, payload(0, LONG)).unwrap_err().to_string();
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        assert!(error.contains("rank 1") && error.contains(&format!("on {host},")), "{error}");
    });
}

fn kill_streaming_senders(changes: Changes<'_>) {
    let message = |number| payload(number, [8, LONG, KIB, 2 * MIB][number % 4]);
    processes(5, &[1, 2, 3, 4], changes, move |job| {
        let mut device = job.device(0).unwrap();
        device.barrier().unwrap();
        if job.rank() > 0 {
            // Earlier victims' deaths come before the word to start.
            while let Err(error) = device.recv() {
                assert_matches!(error, Error::PeerLost { peer, .. } if peer.process.rank > 0);
            }
            device.send(0, TAG, message(0)).unwrap();
            let life = job.rank() * BRIEF / 2;
            thread::spawn(move || {
                thread::sleep(life);
                die()
            });
            for number in 1.. {
                Sending::ALL[number % 3].send(&mut device, 0, TAG, message(number));
            }
        }
        let mut room = vec![0; 2 * MIB];
        for victim in 1..5 {
            device.send(victim, TAG, b"start").unwrap();
            let mut received = 0;
            let error = loop {
                let expected = message(received);
                let outcome = match victim % 2 {
                    0 => device.recv().map(|found| assert_same(found.bytes(), expected)),
                    _ => (device.recv_into(&mut room))
                        .map(|found| assert_same(&room[..found.len], expected)),
                };
                match outcome {
                    Ok(()) => received += 1,
                    Err(error) => break error,
                }
            };
            assert!(received > 0);
            assert_matches!(error, Error::PeerLost { peer, .. } if peer.process.rank == victim);
            // A long message that died with its sender is an error of its own.
            assert_matches!(device.try_recv(), Ok(None) | Err(Error::PeerLost { .. }));
            assert_matches!(device.try_recv(), Ok(None));
        }
    });
}

#[test]
fn a_killed_senders_messages_are_whole_up_to_the_error() {
    kill_streaming_senders(&[]);
}

#[test]
fn a_killed_senders_messages_are_whole_without_single_copy() {
    kill_streaming_senders(TWO_COPIES);
}

#[test]
fn a_death_fails_the_barrier_on_every_survivor() {
    processes(6, &[3], &[], |job| {
        let mut device = job.device(0).unwrap();
        let window = device.window(8).unwrap();
        if job.rank() == 3 {
            thread::sleep(5 * BRIEF);
            die();
        }
        assert_matches!(device.barrier(), Err(_));
        // All stay until all have failed, since one's going would release the next.
        let failures = window.on(0).unwrap();
        device.atomic(failures, AtomicOp::Add(1)).unwrap();
        while device.atomic(failures, AtomicOp::Add(0)).is_ok_and(|count| count < 5) {
            thread::sleep(BRIEF / 10);
        }
    });
}

#[test]
fn a_dropped_job_is_reported_once_after_its_last_message() {
    pair(&[], |Pair { jobs, mut zero, mut one }| {
        let sent = fill_queue(&mut zero, 1);
        let [left, _stays]: [Job; 2] = jobs.try_into().unwrap();
        drop((zero, left));
        (0..sent).for_each(|number| expect(&mut one, payload(number, KIB)));
        assert_matches!(one.recv(), Err(Error::PeerLeft { .. }));
        assert_matches!(one.recv_timeout(BRIEF), Err(Error::Timeout(_)));
        assert_matches!(one.send(0, TAG, b""), Err(Error::PeerLeft { .. }));
        assert_matches!(one.barrier(), Err(Error::PeerLeft { .. }));
    });
}
