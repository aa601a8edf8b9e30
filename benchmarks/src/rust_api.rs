//! `examples/programs`: bytelane's communicators against its devices, and against rsmpi on each peer.

use bytelane_tests::Btl;

use crate::contender::{Conditions, Contender, OpenMpi, build_example};
use crate::{comparison, peers, table, target};

pub fn compare(conditions: Conditions, rounds: u32, files: &peers::Files) -> Result<(), String> {
    let program = build_example("programs")?;
    // Open MPI only launches them.
    let [comm, device] = ["comm", "device"]
        .map(|api| OpenMpi::new(Btl::Vader, conditions).running(program.clone()).on_api(api));
    let targets = target::COMM_AGAINST_DEVICE;
    let comparisons = comparison::compare(&comm, &device, &target::figures(targets), rounds)?;
    table::print(comm.name(), device.name(), &comparisons, targets);
    println!();
    let conditions = Conditions { is_rsmpi: true, ..conditions };
    let field = peers::field_of_rsmpi(comm, &program, conditions);
    peers::race(field, &target::AGAINST_RSMPI, (conditions, false), rounds, files)
}
