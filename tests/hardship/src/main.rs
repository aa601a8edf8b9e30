//! `native-twin PROGRAM ARGUMENT...` does through the Rust API what `tests/programs/PROGRAM.c` does
//! through MPI, so that one test serves both.

mod flood;
mod huge;
mod passing_threads;
mod payload;
mod steady;
mod stream;
mod surroundings;
mod waits;

use std::env;

fn main() -> bytelane::Result<()> {
    let words = Vec::from_iter(env::args().skip(1));
    match Vec::from_iter(words.iter().map(String::as_str))[..] {
        ["flood", kind, messages, len] => flood::run(kind, number(messages), number(len)),
        ["huge", ref lens @ ..] => huge::send(&numbers(lens)),
        ["huge_window", ref lens @ ..] => huge::put_and_get(&numbers(lens)),
        ["passing_threads"] => passing_threads::run(),
        ["steady", seed, ref lens @ ..] => steady::run(number(seed), &numbers(lens)),
        ["stream", ref streams @ ..] => stream::run(streams),
        ["waits", kind] => waits::run(kind),
        _ => panic!("no twin takes the arguments {words:?}"),
    }
}

fn number(word: &str) -> usize {
    word.parse().expect("an argument should be a number")
}

fn numbers(words: &[&str]) -> Vec<usize> {
    words.iter().copied().map(number).collect()
}
