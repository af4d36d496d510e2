//! What version 0.1 stored and generated. The files in `tests/released` are never written again.

use std::path::{Path, PathBuf};

use pretune::Origin;
use pretune_schema::{Results, read_source};

use crate::project::{Project, Ran};

mod scale {
    include!("../released/0.1/table.rs");
}

fn stored() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/released/0.1/op.tuned.ron")
}

#[test]
fn released_results_open_whole_and_still_match_their_spec() {
    assert_eq!(Results::load(&stored()).unwrap().to_ron().unwrap(), read_source(&stored()).unwrap());
    Ran::of(Project::new(&[]).command("check").arg(stored())).succeeds().says("had weaker checks");
}

#[test]
fn a_released_table_builds_and_runs_on_this_runtime() {
    let winner = scale::lookup(&scale::DEVICES[0], scale::Key { n: 4096 }).unwrap();
    assert_eq!(winner.params.step, 16);

    let (table, mut out) = (scale::Table::for_host().unwrap(), [0.0; 3]);
    let origin = table.run(scale::Key { n: 3 }, &mut out, &[1.0, 2.0, 3.0], 2.0).unwrap();
    assert_eq!((origin, out), (Origin::Default, [2.0, 4.0, 6.0]));
}
