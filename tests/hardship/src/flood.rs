//! The twin of `flood.c`. Two more kinds are like `absent`, but after its last send the sender ends
//! without waiting for anyone: `dropping` drops the job, and `exiting` does not even do that.

use std::collections::VecDeque;
use std::process;

use bytelane::{Buffer, Device, Error, Failed, Job, Result, Ticket};

use crate::payload::{Payload, TAG};
use crate::surroundings::{await_flag, peak_kib, print_growth, raise_flag};

struct Flood {
    device: Device,
    messages: usize,
    len: usize,
}

pub fn run(kind: &str, messages: usize, len: usize) -> Result<()> {
    let job = Job::join()?;
    let mut flood = Flood { device: job.device(0)?, messages, len };
    let (rank, before) = (job.rank(), peak_kib());
    match (kind, rank) {
        ("mutual", _) => {
            flood.send(1 - rank)?;
            flood.receive(job.size())?;
        }
        ("quiet", 0) => {
            flood.receive(job.size())?;
            raise_flag("received");
        }
        ("quiet", _) => {
            let _unfinished = flood.post(0)?;
            await_flag("received");
        }
        (_, 0) => {
            (1..job.size()).try_for_each(|_| flood.device.recv().map(drop))?;
            raise_flag("absent");
            await_flag("return");
            flood.receive(job.size())?;
        }
        _ => {
            flood.device.send(0, TAG, &[])?;
            await_flag("absent");
            flood.send(0)?;
            if kind == "exiting" {
                process::exit(0);
            }
            raise_flag("sent");
        }
    }
    print_growth(rank, before);
    if matches!(kind, "dropping" | "exiting") {
        return Ok(());
    }
    flood.device.close()?;
    job.leave()
}

impl Flood {
    fn payload(&self, sequence: usize) -> Payload {
        Payload(self.device.endpoint().rank, 0, sequence)
    }

    fn send(&mut self, to: u32) -> Result<()> {
        (0..self.messages).try_for_each(|sequence| {
            self.device.send(to, TAG, &self.payload(sequence).to_vec(self.len))
        })
    }

    /// Waits only when it must, and returns what it has not waited for.
    fn post(&mut self, to: u32) -> Result<VecDeque<Ticket<Buffer>>> {
        let mut tickets = VecDeque::new();
        for sequence in 0..self.messages {
            let mut buffer = self.device.buffer(self.len)?;
            self.payload(sequence).fill(&mut buffer);
            let ticket = loop {
                match self.device.post_send(to, TAG, buffer) {
                    Err(Failed { error: Error::Full, buffer: Some(refused), .. }) => {
                        buffer = refused
                    }
                    posted => break posted?,
                }
                self.device.wait(tickets.pop_front().expect("something fills the queue"))?;
            };
            tickets.push_back(ticket);
        }
        Ok(tickets)
    }

    fn receive(&mut self, ranks: u32) -> Result<()> {
        let mut received = vec![0; ranks as usize];
        for _ in 0..(ranks as usize - 1) * self.messages {
            let message = self.device.recv()?;
            let sender = message.source().rank;
            Payload(sender, 0, received[sender as usize]).check(message.bytes(), self.len);
            received[sender as usize] += 1;
        }
        Ok(())
    }
}
