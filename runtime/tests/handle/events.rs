//! What goes to `tracing`.

use pretune::LiveTuner;
use pretune::cache::{PlanCache, Selector};

use crate::table::*;

#[test]
fn the_cache_misses_and_the_live_tuner_are_heard() {
    let log = tempfile::NamedTempFile::new().unwrap();
    let subscriber = tracing_subscriber::fmt().with_max_level(tracing::Level::TRACE).with_ansi(false);
    tracing::subscriber::set_global_default(subscriber.with_writer(log.reopen().unwrap()).finish()).unwrap();
    let (mut handle, cache) = (on(TUNED), PlanCache::new("layers", 1));
    [32, 32, 64].into_iter().for_each(|n| _ = cache.over(&handle).best(&call(n)));
    handle.enable_live_tuner(LiveTuner::default()).unwrap();
    run(&handle, 96);
    let heard = std::fs::read_to_string(log.path()).unwrap();
    for expected in [
        "a lookup cache=\"layers\"",
        "hit=true",
        "an insert cache=\"layers\"",
        "an eviction cache=\"layers\"",
        "a miss op=\"bump\" key=n=96 kind=plain",
        "a key was tuned live finding=v1 | bump",
    ] {
        assert!(heard.contains(expected), "no {expected:?} in {heard}");
    }
}
