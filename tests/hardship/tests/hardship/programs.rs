//! What programs do besides communicating. The Rust API's forks are in `btl/tests/api/forks.rs`.

use crate::face::{Face, Path};
use crate::stage::Stage;

on_both_faces!(another_allocator_is_in_use, threads_come_and_go);

fn another_allocator_is_in_use(face: Face) {
    for (allocator, path) in [
        ("libjemalloc.so", Path::SingleCopy),
        ("libjemalloc.so", Path::Fabric),
        ("libmimalloc.so", Path::SingleCopy),
        ("libmimalloc.so", Path::Fabric),
    ] {
        let stage = Stage::new();
        let job =
            stage.steady(face).through_script(&format!(r#"LD_PRELOAD={allocator} exec "$@""#));
        let mut maps = String::new();
        path.assert_taken(
            &stage.amid(&path.imposed_on(job), || maps = stage.rank(0).unwrap().read("maps")),
        );
        assert!(maps.contains(allocator), "{allocator} is missing; scripts/test installs it");
    }
}

fn threads_come_and_go(face: Face) {
    for path in Path::ALL {
        path.run(face.job("passing_threads").env("BYTELANE_DEVICES", "3"));
    }
}

#[test]
fn an_mpi_program_forks_amid_traffic() {
    for path in Path::ALL {
        let outcome = path.run(Face::OpenMpi.job("forks"));
        assert_eq!(outcome.routes().len(), 2, "a child closed the component in {outcome}");
    }
}
