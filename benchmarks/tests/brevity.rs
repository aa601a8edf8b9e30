//! Each of the examples' functions is shorter than the same one on rsmpi.

const ON_RSMPI: &str = include_str!("../examples/programs/on_rsmpi.rs");

fn lines_of(source: &str, function: &str) -> usize {
    let mut from_start = source.lines().skip_while(|line| !line.contains(&format!("fn {function}(")));
    1 + from_start.position(|line| line == "}").expect("the function is there")
}

#[test]
fn the_examples_have_fewer_lines_than_on_rsmpi() {
    let solver = include_str!("../../examples/src/bin/cg/solver.rs");
    for (source, function) in [
        (include_str!("../../examples/src/bin/sample_sort/sort.rs"), "sort"),
        (include_str!("../../examples/src/bin/bfs/search.rs"), "search"),
        (solver, "solve"),
        (solver, "multiply"),
    ] {
        let [ours, theirs] = [source, ON_RSMPI].map(|source| lines_of(source, function));
        println!("{function}: {ours} lines, and {theirs} on rsmpi");
        assert!(ours < theirs, "{function}");
    }
}
