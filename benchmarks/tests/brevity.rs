//! Each of the examples' functions is shorter than the same one on rsmpi.

const ON_RSMPI: &str = include_str!("../examples/programs/on_rsmpi.rs");

fn lines_of(source: &str, function: &str) -> usize {
    let mut lines = source.lines().skip_while(|line| !line.contains(&format!("fn {function}")));
    1 + lines.position(|line| line == "}").expect("the function is there")
}

#[test]
fn the_examples_have_fewer_lines_than_on_rsmpi() {
    let solver = include_str!("../../examples/src/bin/cg/solver.rs");
    // On rsmpi, some need helpers that the examples do without.
    for (source, function, helpers) in [
        (include_str!("../../examples/src/bin/sample_sort/sort.rs"), "sort", &["offsets"][..]),
        (include_str!("../../examples/src/bin/bfs/search.rs"), "search", &["offsets", "sum"]),
        (solver, "solve", &["sum"]),
        (solver, "multiply", &[]),
    ] {
        let ours = lines_of(source, function);
        let theirs = helpers.iter().chain([&function]).map(|it| lines_of(ON_RSMPI, it)).sum();
        println!("{function}: {ours} lines, and {theirs} on rsmpi");
        assert!(ours < theirs, "{function}");
    }
}
