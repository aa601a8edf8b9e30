//! Values that are serialized.

use std::collections::BTreeMap;

use crate::support::*;
use crate::{assert_says, world};

type Counts = BTreeMap<String, Option<u32>>;

fn counts(rank: u32) -> Counts {
    (0..rank * 10_000).map(|it| (format!("k-mer {it}"), it.checked_sub(1))).collect()
}

#[test]
fn any_value_is_sent_broadcast_and_gathered() {
    world(3, |world| {
        match world.rank() {
            2 => world.send_value(0, TAG, &counts(2))?,
            0 => assert!(world.recv_value::<Counts>(2, TAG)?.0 == counts(2)),
            _ => {}
        }
        assert!(world.broadcast_value(1, counts(world.rank()))? == counts(1));
        assert!(world.all_gather_values(&counts(world.rank()))? == [0, 1, 2].map(counts));
        Ok(())
    });
}

#[test]
fn a_value_of_another_type_is_refused_and_kept() {
    world(1, |world| {
        world.send_value(0, TAG, &String::from("text"))?;
        assert_says(
            world.recv_value::<u8>(0, TAG),
            &["serialized `alloc::string::String`", "`u8`"],
        );
        assert_says(world.recv::<u8>(0, TAG), &["serialized `alloc::string::String`", "`u8`"]);
        assert_eq!(world.recv_value::<String>(0, TAG)?.0, "text");
        Ok(())
    });
}
