//! The search as a whole, on made-up times.

use std::collections::BTreeSet;

use pretune_schema::{Map, Params, Value};
use pretune_search::{Pick, Search, Space, Strategy, TooLarge};

const NAMES: [&str; 6] = ["A", "B", "C", "D", "E", "F"];
const SEEDS: u64 = 8;

fn space(axes: impl IntoIterator<Item = Vec<Value>>) -> Space {
    Space::new(&Map::from_iter(NAMES.into_iter().zip(axes)), [])
}

/// Returns a space in which each axis runs from 1 to `side`.
fn cube(axes: usize, side: i64) -> Space {
    space(vec![Vec::from_iter((1..=side).map(Value::Int)); axes])
}

fn pick(sizes: &[i64]) -> Pick {
    Pick { space: 0, params: NAMES.into_iter().zip(sizes.iter().copied().map(Value::Int)).collect() }
}

fn sizes(pick: &Pick) -> Vec<f64> {
    pick.params.iter().filter_map(|(_, value)| Some(value.number()?.to_f64())).collect()
}

/// Returns a time whose minimum is 1, where all sizes are 11. That is not a power of two, so the model has to
/// learn it.
fn bowl(pick: &Pick) -> Option<f64> {
    Some(1.0 + sizes(pick).iter().map(|size| (size / 11.0).ln().powi(2)).sum::<f64>())
}

fn guided(space: Space, seed: u64, budget: usize) -> Search {
    Search::new(vec![space], Strategy::Guided, seed, budget).unwrap()
}

fn run(mut search: Search, time: impl Fn(&Pick) -> Option<f64>) -> Vec<Pick> {
    let mut tried = Vec::new();
    while let batch @ [_, ..] = &search.propose()[..] {
        batch.iter().for_each(|pick| search.tell(pick, time(pick)));
        tried.extend_from_slice(batch);
    }
    assert_eq!(distinct(&tried), tried.len(), "a candidate was repeated");
    tried
}

fn distinct(picks: &[Pick]) -> usize {
    BTreeSet::<(usize, &Params)>::from_iter(picks.iter().map(|pick| (pick.space, &pick.params))).len()
}

fn least(tried: &[Pick]) -> f64 {
    tried.iter().filter_map(bowl).fold(f64::INFINITY, f64::min)
}

#[test]
fn the_seed_decides_the_search() {
    let tried = |seed| run(guided(cube(3, 20), seed, 40), bowl);
    assert_eq!(tried(1), tried(1));
    assert_ne!(tried(1), tried(2));
}

#[test]
fn keeps_to_the_budget_and_tries_a_small_space_in_full() {
    for strategy in [Strategy::Guided, Strategy::Random, Strategy::Exhaustive] {
        for budget in [0, 1, 30, 63, 64, 1000] {
            let search = Search::new(vec![cube(2, 8)], strategy, 0, budget).unwrap();
            assert_eq!(run(search, bowl).len(), budget.min(64));
        }
    }
}

#[test]
fn does_not_repeat_what_is_still_on_its_way() {
    let (mut search, mut tried, mut told) = (guided(cube(3, 20), 0, 100), Vec::new(), 0);
    while search.left() > 0 {
        tried.extend(search.propose());
        while told + 20 < tried.len() {
            search.tell(&tried[told], bowl(&tried[told]));
            told += 1;
        }
    }
    assert_eq!((tried.len(), distinct(&tried)), (100, 100));
    assert!(least(&tried) < 1.05);
}

#[test]
fn beats_random() {
    let excess = |strategy| -> f64 {
        let search = |seed| Search::new(vec![cube(4, 16)], strategy, seed, 80).unwrap();
        (0..SEEDS).map(|seed| least(&run(search(seed), bowl)) - 1.0).sum()
    };
    assert!(excess(Strategy::Guided) < excess(Strategy::Random) / 2.0);
}

#[test]
fn under_a_clock_the_best_come_early_though_the_budget_covers_all() {
    for seed in 0..SEEDS {
        let mut search = guided(cube(4, 16), seed, usize::MAX);
        search.note_time_limit();
        let mut tried = Vec::new();
        while tried.len() < 80 {
            let batch = search.propose();
            batch.iter().for_each(|pick| search.tell(pick, bowl(pick)));
            tried.extend(batch);
        }
        assert!(least(&tried) < 1.03, "{seed}: {}", least(&tried));
    }
}

#[test]
fn learns_to_avoid_a_region_that_fails() {
    // Five eighths of the space.
    let fails = |pick: &Pick| sizes(pick)[0] > 15.0;
    let time = |pick: &Pick| bowl(pick).filter(|_| !fails(pick));
    let late = (0..SEEDS).flat_map(|seed| run(guided(cube(3, 40), seed, 80), time).split_off(40));
    let late = Vec::from_iter(late);
    assert!(late.iter().filter(|pick| fails(pick)).count() < late.len() / 4);
}

#[test]
fn suggestions_come_first() {
    let mut search = guided(cube(2, 20), 0, 20);
    // The second is not in the space.
    [[3, 4], [99, 1], [5, 6], [3, 4]].iter().for_each(|sizes| search.suggest(&pick(sizes)));
    assert_eq!(run(search, bowl)[..2], [pick(&[3, 4]), pick(&[5, 6])]);
}

/// Tries 64 candidates of a 30 × 30 space. Those whose first size is at most `widest` are already compiled.
fn with_compiled(widest: i64, seed: u64) -> Vec<Pick> {
    let mut search = guided(cube(2, 30), seed, 64);
    (1..=widest).for_each(|a| (1..=30).for_each(|b| search.note_compiled(&pick(&[a, b]))));
    run(search, bowl)
}

#[test]
fn can_keep_to_compiled_candidates_wholly() {
    let mut search = guided(cube(2, 30), 0, 64);
    (1..=3).for_each(|a| (1..=30).for_each(|b| search.note_compiled(&pick(&[a, b]))));
    search.try_compiled_first();
    assert_eq!(run(search, bowl).iter().filter(|pick| sizes(pick)[0] <= 3.0).count(), 64);
}

#[test]
fn mostly_keeps_to_compiled_candidates() {
    for seed in 0..SEEDS {
        assert!(with_compiled(15, seed).iter().filter(|pick| sizes(pick)[0] > 15.0).count() <= 16);
    }
}

#[test]
fn leaves_compiled_candidates_when_that_pays() {
    // The best compiled candidate takes 2.7.
    assert!((0..SEEDS).all(|seed| least(&with_compiled(3, seed)) < 1.3));
}

#[test]
fn spaces_share_a_budget_in_favour_of_the_better() {
    for better in 0..2 {
        let search = Search::new(vec![cube(3, 20), cube(3, 20)], Strategy::Guided, 0, 100).unwrap();
        let tried = run(search, |pick| Some(bowl(pick)? * if pick.space == better { 1.0 } else { 3.0 }));
        assert_eq!(tried.len(), 100);
        assert!((65..95).contains(&tried.iter().filter(|pick| pick.space == better).count()));
    }
}

#[test]
fn searches_a_space_of_a_trillion() {
    let search = |strategy| Search::new(vec![cube(6, 100)], strategy, 0, 120).unwrap();
    assert_eq!(search(Strategy::Guided).size(), None);
    let (guided, random) = (run(search(Strategy::Guided), bowl), run(search(Strategy::Random), bowl));
    assert_eq!(guided.len(), 120);
    assert!(least(&guided) < least(&random) / 2.0);
}

#[test]
fn exhaustive_refuses_a_vast_space() {
    let search = Search::new(vec![cube(1, 2), cube(6, 100)], Strategy::Exhaustive, 0, 10);
    assert_eq!(search.err(), Some(TooLarge(1)));
}

#[test]
fn goes_on_past_what_the_model_holds() {
    assert_eq!(run(guided(cube(1, 3000), 0, 400), bowl).len(), 400);
}

#[test]
fn takes_any_values_and_any_times() {
    let spaces = || {
        let mixed = space([
            [false, true].map(Value::Bool).to_vec(),
            ["f16", "f32", "i8"].map(|word| Value::Word(word.into())).to_vec(),
            [-1e308, 0.0, 0.5, 1e308].map(Value::Float).to_vec(),
            [i64::MIN, -3, 0, i64::MAX].map(Value::Int).to_vec(),
        ]);
        vec![mixed, cube(2, 1), cube(0, 1), cube(1, 0)]
    };
    let times = [None, Some(1.0), Some(f64::NAN), Some(-1.0), Some(1e-300), Some(1e300)];
    let search = || Search::new(spaces(), Strategy::Guided, 0, 60).unwrap();
    for time in times {
        assert_eq!(run(search(), |_| time).len(), 60);
    }
    let erratic = |pick: &Pick| times[format!("{pick:?}").len() % times.len()];
    assert_eq!(run(search(), erratic).len(), 60);
}

#[test]
fn a_search_stalls_once_two_thirds_of_its_many_outcomes_have_gained_under_one_percent() {
    let stalls_after = |time: fn(i64) -> Option<f64>| {
        let mut search = guided(cube(1, 1000), 0, 900);
        (1..=900).find(|&size| {
            search.tell(&pick(&[size]), time(size));
            search.has_stalled()
        })
    };
    assert_eq!(stalls_after(|size| Some(if size < 100 { 1.0 } else { 0.995 })), Some(200));
    assert_eq!(stalls_after(|size| Some(if size < 100 { 1.0 } else { 0.98 })), Some(300));
    assert_eq!(stalls_after(|size| Some(1.0 - size as f64 / 1000.0)), None);
    assert_eq!(stalls_after(|_| None), None);
}

#[test]
fn under_a_time_limit_candidates_that_compile_slowly_and_gain_nothing_are_avoided() {
    // The last size decides the time to compile, and has no effect on the speed.
    let seconds = |pick: &Pick| sizes(pick)[3].powi(2) / 10.0;
    let compiling = |is_timed: bool, seed| {
        let (mut search, mut total) = (guided(cube(4, 20), seed, 60), 0.0);
        is_timed.then(|| search.note_time_limit());
        while let batch @ [_, ..] = &search.propose()[..] {
            for tried in batch {
                let others = Vec::from_iter(sizes(tried)[..3].iter().map(|&size| size as i64));
                search.tell(tried, bowl(&pick(&others)));
                search.note_compile_time(tried, std::time::Duration::from_secs_f64(seconds(tried)));
                total += seconds(tried);
            }
        }
        total
    };
    let [untimed, timed] = [false, true].map(|it| (0..SEEDS).map(|seed| compiling(it, seed)).sum::<f64>());
    assert!(timed < 0.5 * untimed, "{timed} against {untimed}");
}
