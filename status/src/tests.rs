//! Verdicts on snapshots that are made up.

use crate::*;

fn world(size: u32) -> Option<Communicator> {
    Some(Communicator { context: 0, name: None, members: Some((0..size).collect()) })
}

/// Each rank is a word: `-` computes, `r1` receives tag 7 from rank 1, `r*` from any, `s1` sends, `b1` is
/// in a barrier and `g1` in one of Open MPI's gathers, `f` finalizes, and `x` is stopped.
fn job(words: &str) -> Vec<Snapshot> {
    let size = words.split(' ').count() as u32;
    let need = |word: &str| {
        let peer = word[1..].parse().map_or(Peer::Any, |rank| Peer::Rank(rank, 0));
        let deed = match &word[..1] {
            "r" => Deed::Receive,
            "s" => Deed::Send,
            "b" => Deed::Collective { name: "barrier".into(), signature: Some(1) },
            "g" => Deed::Collective { name: "gather".into(), signature: None },
            _ => Deed::Finalize,
        };
        Need { communicator: world(size), tag: Some(7), ..Need::new(deed, peer) }
    };
    let rank = |(rank, word): (u32, &str)| {
        let mut snapshot =
            Snapshot::absent(rank, if word == "x" { State::Stopped } else { State::Computing });
        (snapshot.identity.host, snapshot.seconds_since_wait) = ("node07".into(), 100.0);
        if !["-", "x"].contains(&word) {
            let terms = Terms { needs_all: word.contains('&'), ..Terms::default() };
            let needs = word.split(['&', '|']).map(need).collect();
            snapshot.waits.push(Wait {
                id: 1,
                terms,
                needs,
                is_main: true,
                seconds: 41.0,
                looks: 0,
            });
            snapshot.state = State::Waiting;
        }
        snapshot
    };
    (0..).zip(words.split(' ')).map(rank).collect()
}

/// `change` is what happens between the two snapshots, besides polling.
fn judge(first: Vec<Snapshot>, change: impl FnOnce(&mut [Snapshot])) -> Verdict {
    let mut second = first.clone();
    second.iter_mut().flat_map(|it| &mut it.waits).for_each(|wait| wait.looks += 2);
    change(&mut second);
    second.retain(|it| it.state == State::Waiting);
    let earlier = Vec::from_iter(second.iter().map(|it| first[it.identity.rank as usize].clone()));
    Status::of(first, Some([&earlier, &second])).verdict
}

#[test]
fn each_kind_of_standstill_names_those_at_fault() {
    use Kind::*;
    for (words, kind, ranks) in [
        ("r1 b2 b0 b2", Deadlock, &[0, 1][..]),
        ("s1 s2 s0 r0 -", Deadlock, &[0, 1, 2]),
        ("s1 f f", Deadlock, &[0, 1]),
        ("g1 g0", Deadlock, &[0, 1]),
        ("r* r0", Deadlock, &[0, 1]),
        ("r*", Deadlock, &[0]),
        ("r1&r2 r0 -", Deadlock, &[0, 1]),
        ("r1|r2 r0 -", Straggler, &[2]),
        ("r* r0 -", Straggler, &[2]),
        ("b1 b2 - -", Straggler, &[2, 3]),
        ("f f -", Straggler, &[2]),
        ("b1 b0", Running, &[]),
        ("f f", Running, &[]),
        ("r1 r2 x", Unresponsive, &[2]),
    ] {
        let verdict = judge(job(words), |_| ());
        assert_eq!((verdict.kind, &verdict.ranks[..]), (kind, ranks), "{words}: {}", verdict.text);
    }
}

#[test]
fn a_verdict_is_a_sentence() {
    let mut wrong_tag = job("r1 b0");
    wrong_tag[0].queues.add_unmatched(Some(1), Some(0), 8, 4);
    let ring = Vec::from_iter((1..=1000).map(|rank| format!("s{}", rank % 1000))).join(" ");
    for (ranks, text) in [
        (
            wrong_tag,
            "deadlock: rank 0 waits for tag 7 from rank 1, which sent tag 8 and now waits in barrier",
        ),
        (
            job("b2 b0 -"),
            "2 ranks wait in barrier for rank 2 (node07), which has computed for 41 s",
        ),
        (
            job("g1 b0"),
            "deadlock: rank 0 waits in gather for rank 1, which waits in barrier, so their collective calls do not match",
        ),
        (
            job("r1 x"),
            "unresponsive: rank 1 (node07) is stopped or cut off; rank 0 has waited 41 s for it",
        ),
        (job(&ring), "to rank 4, and so on among 1000 ranks"),
    ] {
        let verdict = judge(ranks, |_| ());
        assert!(verdict.text.ends_with(text), "{}", verdict.text);
    }
}

#[test]
fn a_cycle_is_no_deadlock_while_anything_could_still_break_it() {
    let changes: [fn(&mut [Snapshot]); 8] = [
        |ranks| ranks[1].queues.balances[0] = 1,
        |ranks| ranks[1].queues.balances[1] = 1,
        |ranks| ranks[1].queues.steps += 1,
        |ranks| ranks[1].queues.is_busy = true,
        |ranks| ranks[1].queues.has_backlog = true,
        |ranks| ranks[1].waits[0].id += 1,
        |ranks| ranks[1].waits[0].looks -= 1,
        |ranks| ranks[1].waits[0].needs[0].tag = None,
    ];
    for (index, change) in changes.into_iter().enumerate() {
        assert_eq!(judge(job("r1 r0"), change).kind, Kind::Running, "change {index}");
    }
    let mut with_threads = job("r1 r0");
    with_threads[1].waits[0].terms.has_way_out = true;
    let verdict = judge(with_threads, |_| ());
    assert!(
        verdict.kind == Kind::Running && verdict.text.contains("another thread"),
        "{}",
        verdict.text
    );
}

/// The oracle lets each rank that can go on meet every need of the others, until nothing changes.
#[test]
fn a_random_job_is_in_deadlock_just_if_some_rank_can_never_go_on() {
    bytelane_tests::for_each_seed(2000, |rng| {
        let size = rng.usize(1..8);
        let peers = Vec::from_iter(
            (0..size).map(|_| Vec::from_iter((0..rng.usize(..3)).map(|_| rng.usize(..size)))),
        );
        let needs_all = Vec::from_iter((0..size).map(|_| rng.bool()));
        let mut goes_on = Vec::from_iter(peers.iter().map(Vec::is_empty));
        for rank in (0..size).cycle().take(size * size) {
            let met = peers[rank].iter().filter(|&&peer| goes_on[peer]).count();
            goes_on[rank] |= met >= if needs_all[rank] { peers[rank].len() } else { 1 };
        }
        let word = |rank: usize| match &peers[rank][..] {
            [] => "-".into(),
            peers => Vec::from_iter(peers.iter().map(|peer| format!("r{peer}")))
                .join(if needs_all[rank] { "&" } else { "|" }),
        };
        let verdict = judge(job(&Vec::from_iter((0..size).map(word)).join(" ")), |_| ());
        assert_eq!(verdict.kind == Kind::Deadlock, goes_on.contains(&false), "{}", verdict.text);
        assert!(
            verdict.kind != Kind::Deadlock
                || verdict.ranks.iter().all(|&rank| !goes_on[rank as usize])
        );
    });
}
