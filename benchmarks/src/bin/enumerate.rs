//! Prints the number of candidates of a spec's first source, and the seconds that listing them takes.

use std::path::PathBuf;
use std::time::Instant;

use pretune_schema::Spec;
use pretune_search::{Search, Space};

fn main() -> pretune_benchmarks::Result {
    let spec = Spec::load(&PathBuf::from(std::env::args_os().nth(1).ok_or("usage: enumerate SPEC")?))?;
    let (source, mut count, mut seconds) = (&spec.sources[0], 0, f64::INFINITY);
    for _ in 0..5 {
        let started = Instant::now();
        let space = Space::new(
            &source.params,
            source.recipe.require.iter().map(|it| it.root().specialise(&spec.keys[0])),
        );
        // Counting lists every candidate.
        count = space.count(Search::MAX_EXHAUSTIVE).ok_or("there are too many candidates")?;
        seconds = seconds.min(started.elapsed().as_secs_f64());
    }
    println!("{count} {seconds}");
    Ok(())
}
