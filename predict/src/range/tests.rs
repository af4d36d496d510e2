//! Runs the whole procedure on made-up kernels, whose true times are known at every size.

use pretune_schema::results::SavedInterval;

use super::*;

/// A made-up plan, whose time steps up with each tile.
#[derive(Clone, Copy, Debug)]
struct Plan {
    tile: usize,
    start_us: f64,
    row_us: f64,
    /// Its guard admits only multiples of this.
    multiple: usize,
    /// It takes this many times as long unless the size is a multiple of `alignment`.
    unaligned: f64,
    alignment: usize,
    /// It takes 8 times as long where the size, modulo the first number, is the second.
    slow_tail: Option<(usize, usize)>,
}

impl Plan {
    const PLAIN: Self = Self {
        tile: 1,
        start_us: 10.0,
        row_us: 1.0,
        multiple: 1,
        unaligned: 1.0,
        alignment: 8,
        slow_tail: None,
    };

    fn cell(self, size: usize) -> Cell {
        let factor = if size.is_multiple_of(self.alignment) { 1.0 } else { self.unaligned };
        let is_slow = self.slow_tail.is_some_and(|(period, remainder)| size % period == remainder);
        let factor = if is_slow { 8.0 * factor } else { factor };
        let time = factor * (self.start_us + self.row_us * size.next_multiple_of(self.tile) as f64);
        if size.is_multiple_of(self.multiple) { Cell::Time(time) } else { Cell::Illegal }
    }

    fn time(self, size: usize) -> f64 {
        self.cell(size).time().unwrap_or(f64::INFINITY)
    }
}

/// Tunes sizes from 1 to `last`. The first plan is the default, and a search keeps the best three of the others.
fn tune(plans: &[Plan], last: usize, counts: &[(usize, f64)]) -> Curve {
    measured(Curve::new(1, last, &counts.iter().copied().collect(), 0.01), plans, last)
}

fn measured(mut curve: Curve, plans: &[Plan], last: usize) -> Curve {
    let measure = |curve: &mut Curve, size, columns: Vec<usize>| {
        columns.into_iter().for_each(|column| curve.note(size, column, plans[column].cell(size)));
    };
    let (mut sizes, any): (_, Runnable<'_>) = (vec![1, last], &|sizes| sizes.next());
    while !sizes.is_empty() {
        for size in sizes {
            let mut kept = Vec::from_iter((1..plans.len()).filter(|&it| plans[it].time(size).is_finite()));
            kept.sort_by(|&a, &b| plans[a].time(size).total_cmp(&plans[b].time(size)));
            kept.truncate(3);
            curve.note_search(size, kept, |column, size| plans[column].time(size).is_finite());
        }
        curve
            .columns_at_searches()
            .into_iter()
            .for_each(|(size, columns)| measure(&mut curve, size, columns));
        sizes = curve.next_searches(any);
        if sizes.is_empty() {
            let conditions = Vec::from_iter(plans.iter().map(|plan| |size| plan.time(size).is_finite()));
            sizes.extend(curve.search_for_untried(&conditions, &Vec::from_iter(1..=last)));
        }
    }
    while let samples @ [_, ..] = &Vec::from_iter(curve.next_samples(any))[..] {
        samples.iter().for_each(|(size, columns)| measure(&mut curve, *size, columns.clone()));
    }
    curve
}

/// Times every column at some sizes, and then wherever the curve asks. `times` gives a size's times, the default's first.
fn sample<const COLUMNS: usize>(
    curve: &mut Curve,
    mut sizes: Vec<usize>,
    times: impl Fn(usize) -> [f64; COLUMNS],
) {
    while !sizes.is_empty() {
        for size in sizes {
            (0..).zip(times(size)).for_each(|(column, time)| curve.note(size, column, Cell::Time(time)));
        }
        sizes = curve.next_samples(&|sizes| sizes.next()).into_keys().collect();
    }
}

/// Returns the time of the plan that a table would run at each size from 1 to `last`.
fn served(plans: &[Plan], curve: &Curve, last: usize) -> Vec<f64> {
    let intervals = curve.intervals().intervals;
    let time = |size: usize| {
        let ranks =
            intervals.iter().filter(|it| (it.first..=it.last).contains(&size)).flat_map(|it| &it.plans);
        ranks.map(|it| plans[it.0].time(size)).find(|it| it.is_finite()).unwrap_or(plans[0].time(size))
    };
    (1..=last).map(time).collect()
}

/// Returns the geometric mean of the share of the best speed, and the least share of the default's speed.
fn judge(plans: &[Plan], times: &[f64]) -> (f64, f64) {
    let best = |size| plans.iter().map(|plan| plan.time(size)).fold(f64::INFINITY, f64::min);
    let logs = (1..).zip(times).map(|(size, time)| (best(size) / time).ln());
    let worst = (1..).zip(times).map(|(size, time)| plans[0].time(size) / time).fold(f64::INFINITY, f64::min);
    ((logs.sum::<f64>() / times.len() as f64).exp(), worst)
}

fn random_plans(random: &mut fastrand::Rng, tiles: &[usize]) -> Vec<Plan> {
    let mut plan = |_| {
        let tile = tiles[random.usize(..tiles.len())];
        Plan {
            tile,
            start_us: 5.0 + 10.0 * random.f64(),
            row_us: (0.8 + 0.4 * random.f64()) * (tile as f64).powf(-0.15),
            multiple: [1, 1, 1, 1, 1, 2, 4][random.usize(..7)],
            unaligned: if random.usize(..5) == 0 { 1.3 } else { 1.0 },
            ..Plan::PLAIN
        }
    };
    let mut plans = Vec::from_iter((0..24).map(&mut plan));
    plans[0].multiple = 1;
    plans
}

#[test]
fn tiled_kernels_are_served_near_their_best_and_never_slower_than_the_default() {
    const SEEDS: usize = 20;
    let (round, other) = ([1, 4, 8, 16, 32, 64, 128], [1, 6, 16, 24, 48, 64, 96]);
    for (tiles, last, least) in
        [(&round[..], 256, 0.99), (&other, 256, 0.99), (&[16, 64, 128, 192], 8192, 0.98)]
    {
        let (mut mean, mut searches) = (0.0, 0);
        for seed in 0..SEEDS {
            let plans = random_plans(&mut fastrand::Rng::with_seed(seed as u64), tiles);
            let curve = tune(&plans, last, &[]);
            let (share, worst) = judge(&plans, &served(&plans, &curve, last));
            assert!(worst > 0.99, "seed {seed} of {tiles:?} reaches {worst} of the default's speed");
            (mean, searches) = (mean + share / SEEDS as f64, searches + curve.kept.len());
        }
        assert!(mean > least && searches < 12 * SEEDS, "{tiles:?} reach {mean} with {searches} searches");
    }
}

#[test]
fn the_size_at_which_the_winner_changes_is_found() {
    let quick_start = Plan { start_us: 1.0, row_us: 0.5, ..Plan::PLAIN };
    let plans = [Plan::PLAIN, quick_start, Plan { tile: 100, start_us: 1.0, row_us: 0.3, ..Plan::PLAIN }];
    let intervals = tune(&plans, 200, &[]).intervals().intervals;
    let found = Vec::from_iter(intervals.iter().map(|it| (it.last, it.plans[0].0)));
    assert!(matches!(found[..], [(58..=62, 1), (100, 2), (116..=124, 1), (200, 2)]), "{found:?}");
}

#[test]
fn a_plan_that_wins_only_on_round_sizes_serves_no_odd_one() {
    let plans = [Plan::PLAIN, Plan { row_us: 0.5, unaligned: 5.0, ..Plan::PLAIN }];
    assert_eq!(judge(&plans, &served(&plans, &tune(&plans, 4096, &[]), 4096)).1, 1.0);
}

#[test]
fn a_plan_is_measured_at_every_remainder_that_it_serves() {
    for (multiple, last) in [(1, 128), (1, 70_000), (2, 1000)] {
        let curve = tune(&[Plan::PLAIN, Plan { row_us: 0.5, multiple, ..Plan::PLAIN }], last, &[]);
        let timed = curve.cells.keys().filter(|&&size| size >= 16 && curve.cell(size, 1).time().is_some());
        assert_eq!(BTreeSet::from_iter(timed.map(|size| size % 16)), (0..16).step_by(multiple).collect());
    }
}

#[test]
fn a_plan_serves_no_size_with_a_tail_on_which_it_is_slow() {
    for (period, last) in [(4, 128), (8, 256), (16, 128), (4, 5000), (16, 5000)] {
        for remainder in 0..period {
            let fast =
                Plan { start_us: 5.0, row_us: 0.5, slow_tail: Some((period, remainder)), ..Plan::PLAIN };
            let plans = [Plan::PLAIN, fast];
            let (share, worst) = judge(&plans, &served(&plans, &tune(&plans, last, &[]), last));
            assert_eq!(worst, 1.0, "{remainder} modulo {period} up to {last}");
            assert!(last > 128 || share > 0.85, "{remainder} modulo {period} reaches {share}");
        }
    }
}

#[test]
fn a_default_with_a_fast_path_keeps_the_round_sizes() {
    for alignment in [2, 8, 16, 32, 64, 128, 512] {
        for (last, row_us) in
            [256, 1000, 4096, 70_000].into_iter().flat_map(|last| [(last, 0.0), (last, 1.0)])
        {
            let flat = Plan { row_us, ..Plan::PLAIN };
            let plans =
                [Plan { start_us: 5.0, row_us: row_us / 2.0, unaligned: 3.0, alignment, ..flat }, flat];
            let (_, worst) = judge(&plans, &served(&plans, &tune(&plans, last, &[]), last));
            // A range with no such multiple has no size on which the default wins.
            assert_eq!(
                worst,
                if alignment <= last { 1.0 } else { 1.5 },
                "multiples of {alignment} up to {last}"
            );
        }
    }
}

#[test]
fn a_plan_that_takes_every_so_many_sizes_is_found_and_serves_them() {
    for (multiples, last) in [
        (&[3][..], 256),
        (&[3], 3000),
        (&[7], 3000),
        (&[10], 3000),
        (&[3, 10, 16], 256),
        (&[5, 12], 256),
        (&[3, 10, 16], 3000),
    ] {
        let guarded = |&multiple: &usize| Plan { row_us: 1.0 / multiple as f64, multiple, ..Plan::PLAIN };
        let plans = Vec::from_iter([1].iter().chain(multiples).map(guarded));
        let (share, worst) = judge(&plans, &served(&plans, &tune(&plans, last, &[]), last));
        assert!(share > 0.98 && worst == 1.0, "{multiples:?} up to {last}: {share}, {worst}");
    }
}

#[test]
fn a_size_that_often_occurs_is_searched() {
    let plans = random_plans(&mut fastrand::Rng::with_seed(0), &[16, 64]);
    let searched = tune(&plans, 4096, &[(37, 900.0), (3001, 500.0), (12, 1.0)]).kept;
    assert_eq!([37, 3001, 12].map(|size| searched.contains_key(&size)), [true, true, false]);
}

#[test]
fn a_librarys_range_is_searched_more_densely_where_nothing_points_to_a_gain() {
    let widest_gap = |algorithms: &[usize]| {
        let mut curve = Curve::new(1, 256, &BTreeMap::new(), 0.01);
        curve.note_algorithms(algorithms.iter().copied());
        gaps(&measured(curve, &[Plan::PLAIN; 2], 256).kept).map(|(low, high)| high - low).max()
    };
    assert_eq!([widest_gap(&[]), widest_gap(&[1])], [Some(65), Some(33)]);
}

#[test]
fn a_wider_margin_leaves_a_small_gain_to_the_default_and_takes_no_more_samples() {
    let flat = |start_us| Plan { start_us, row_us: 0.0, ..Plan::PLAIN };
    let outcome = |rival_us, margin| {
        let (plans, mut curve) = ([flat(100.0), flat(rival_us)], Curve::new(1, 256, &BTreeMap::new(), 0.01));
        curve.set_margin(margin);
        let curve = measured(curve, &plans, 256);
        (served(&plans, &curve, 256), curve.cells.len())
    };
    assert_eq!(outcome(97.0, 0.01).0, [97.0; 256]);
    assert_eq!(outcome(95.0, 0.04).0, [95.0; 256]);
    assert_eq!(outcome(97.0, 0.04), outcome(100.0, 0.04));
}

#[test]
fn a_librarys_odd_pick_is_found_unless_a_plan_leads_widely() {
    // The library picks another kernel for every 8 sizes, and the one for 145 to 152 is faster than the rest.
    let picks = Vec::from_iter((1..=256_usize).map(|size| (size, size.div_ceil(8) as u64)));
    let outcome = |plan_us: f64, picks: &[(usize, u64)]| {
        let mut curve = Curve::new(1, 256, &BTreeMap::new(), 0.01);
        curve.note_picks(picks);
        let sizes = vec![1, 256];
        sizes.iter().for_each(|&size| curve.note_search(size, vec![1], |_, _| true));
        sample(&mut curve, sizes, |size| [if (145..=152).contains(&size) { 80.0 } else { 100.0 }, plan_us]);
        let intervals = curve.intervals().intervals;
        (Vec::from_iter(intervals.iter().map(|it| (it.first, it.last))), curve.cells.len())
    };
    assert_eq!(outcome(90.0, &picks).0, [(1, 144), (153, 256)]);
    assert_eq!(outcome(50.0, &picks), outcome(50.0, &[]));
}

/// Divides a range of two algorithms, given the times of the default and of both. Sizes 100 to 160 are all timed.
/// Returns the first plan of each size from 1 to 256.
fn algorithms_served(times: impl Fn(usize) -> [f64; 3]) -> BTreeMap<usize, Option<usize>> {
    let mut curve = Curve::new(1, 256, &BTreeMap::new(), 0.01);
    curve.note_algorithms([1, 2]);
    let mut sizes = vec![1, 256];
    sizes.iter().for_each(|&size| curve.note_search(size, vec![1, 2], |_, _| true));
    sizes.extend(100..=160);
    sample(&mut curve, sizes, times);
    let intervals = curve.intervals().intervals;
    (1..=256).map(|size| (size, SavedInterval::plans_at(&intervals, size).next())).collect()
}

#[test]
fn an_algorithm_that_runs_at_two_speeds_serves_no_size_near_a_slow_one() {
    // The first algorithm is the fastest, except on about half of the sizes from 100 to 160. The second is steady.
    let served = |seed: u64, slow_us: f64| {
        let is_slow =
            |size: usize| (100..=160).contains(&size) && fastrand::Rng::with_seed(seed + size as u64).bool();
        let plans = algorithms_served(|size| [100.0, if is_slow(size) { slow_us } else { 88.0 }, 93.0]);
        let with_nearness = |(size, plan): (usize, _)| (plan, (size.saturating_sub(7)..=size).any(is_slow));
        BTreeSet::from_iter(plans.into_iter().map(with_nearness))
    };
    for seed in (0..8).map(|it| 1000 * it) {
        let outcomes = served(seed, 110.0);
        assert!(outcomes.contains(&(Some(1), false)) && outcomes.contains(&(Some(2), true)), "{seed}");
        assert!(!outcomes.contains(&(Some(1), true)), "{seed}");
        // An algorithm that is no slower than the default even at its slower speed still serves where it is the fastest.
        assert!(served(seed, 99.0).contains(&(Some(1), true)), "{seed}");
    }
}

#[test]
fn the_slower_an_algorithm_once_was_the_further_it_is_distrusted() {
    let next_served = |slow_us: f64| {
        let plans = algorithms_served(|size| [100.0, if size == 110 { slow_us } else { 88.0 }, 93.0]);
        (110..).find(|size| plans[size] == Some(1))
    };
    assert_eq!([101.0, 110.0, 130.0].map(next_served), [Some(111), Some(118), Some(134)]);
}

#[test]
fn a_slow_size_between_quick_ones_counts_against_the_smaller_sizes_that_are_no_rounder() {
    let plans = algorithms_served(|size| [100.0, if size == 141 { 110.0 } else { 88.0 }, 93.0]);
    let distrusted = Vec::from_iter((100..=141).filter(|size| plans[size] != Some(1)));
    assert_eq!(distrusted, Vec::from_iter((127..=141).step_by(2)));
}

#[test]
fn an_algorithm_serves_no_size_on_which_the_default_may_only_have_been_unlucky() {
    let unserved = |usual_us: f64, at_128_us: f64| {
        let plans = algorithms_served(|size| [if size == 128 { at_128_us } else { usual_us }, 90.0, 200.0]);
        Vec::from_iter((1..=256).filter(|size| plans[size].is_none()))
    };
    assert_eq!(unserved(100.0, 85.0), Vec::from_iter(113..=128));
    // The algorithm would lose too little, or it gains too much for luck.
    assert_eq!([unserved(100.0, 89.0), unserved(150.0, 85.0)], [[128], [128]]);
}

#[test]
fn flukes_are_up_to_date_after_each_time_in_any_order() {
    let mut found = 0;
    for seed in 0..8 {
        let mut random = fastrand::Rng::with_seed(seed);
        // The default has times on more sizes than the algorithm.
        let mut cells = Vec::from_iter((1..=128).map(|size| (size, 0)));
        cells.extend((1..=128).step_by(3).map(|size| (size, 1)));
        random.shuffle(&mut cells);
        let mut curve = Curve::new(1, 128, &BTreeMap::new(), 0.01);
        curve.note_algorithms([1]);
        for (size, column) in cells {
            let (usual, rare) = [(100.0, 85.0), (90.0, 130.0)][column];
            curve.note(size, column, Cell::Time(if random.usize(..30) == 0 { rare } else { usual }));
            let flukes = BTreeSet::from_iter((1..=128).filter(|&size| curve.is_a_fluke(size, 1)));
            assert_eq!(curve.flukes[&1], flukes, "seed {seed}");
        }
        found += curve.flukes[&1].len();
    }
    assert!(found > 0);
}

#[test]
fn an_algorithm_whose_time_grows_with_the_size_is_not_distrusted() {
    let plans = algorithms_served(|size| [1.0, 0.9, 2.0].map(|factor| factor * (size + 3) as f64));
    assert!(plans.values().all(|plan| *plan == Some(1)), "{plans:?}");
}
