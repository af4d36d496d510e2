//! Repeatable samples, for work that would take too long on every key.

/// Returns all of `items` if there are at most `most`, and otherwise that many, in their order and the same each time.
///
/// The sample is random, since every n-th key of a grid may have the same value in a field.
pub fn sample<T: Clone>(items: &[T], most: usize) -> Vec<T> {
    let mut indices = fastrand::Rng::with_seed(0).choose_multiple(0..items.len(), most);
    indices.sort_unstable();
    indices.into_iter().map(|index| items[index].clone()).collect()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn a_sample_is_repeatable_and_does_not_fall_in_step_with_a_grid() {
        let grid = Vec::from_iter((0..100).flat_map(|row| (0..100).map(move |column| (row, column))));
        let some = sample(&grid, 100);
        assert_eq!((some.len(), &some), (100, &sample(&grid, 100)));
        assert!(BTreeSet::from_iter(some.iter().map(|(_, column)| column)).len() > 50);
        assert_eq!(sample(&grid[..7], 100), grid[..7]);
    }
}
