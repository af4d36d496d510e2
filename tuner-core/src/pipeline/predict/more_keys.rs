//! Chooses further keys to time the cover on, where the tuned ones are too few for cross-validation to give a verdict.

use std::collections::BTreeSet;

use pretune_schema::results::{DeviceResults, SavedRegion};
use pretune_schema::{Key, Text, Value};

/// With fewer keys than this, cross-validation shows neither a gain nor the lack of one.
const FEWEST_FOR_A_VERDICT: usize = 8;
/// With this many keys, a gain that is not clear is too small or too uneven to be worth more.
pub const ENOUGH_KEYS: usize = 32;
/// The most keys that are added to one region, and to all.
const FOR_A_REGION: usize = 12;
const FOR_ALL: usize = 48;
/// How many keys are drawn for each that is wanted, since the op may refuse some.
const ATTEMPTS: usize = 20;

/// Whether more keys might change the verdict on a region's predictor.
fn is_thin(SavedRegion { keys, expected, .. }: &SavedRegion) -> bool {
    *keys < FEWEST_FOR_A_VERDICT
        || (!expected.beats_default && expected.seems_to_gain() && *keys < ENOUGH_KEYS)
}

/// Draws a key whose sizes each lie between those of the tuned keys, evenly in their logarithms.
///
/// Half of the sizes are as round as all tuned ones, up to 64, and the others are multiples of 8 or of nothing.
fn draw(tuned: &[&Key], random: &mut fastrand::Rng) -> Key {
    let field = |(name, first): (&Text, &Value)| {
        let sizes = tuned.iter().filter_map(|key| key.get(name)?.number()?.int());
        let Some((least, most)) =
            sizes.clone().min().zip(sizes.clone().max()).filter(|(least, most)| least < most)
        else {
            return (name.clone(), first.clone());
        };
        let bits = sizes.map(i64::trailing_zeros).fold(6, u32::min);
        let unit = 1 << [bits, bits, bits.min(3), 0][random.usize(..4)];
        let size = least.max(1) as f64 * (most as f64 / least.max(1) as f64).powf(random.f64());
        (
            name.clone(),
            Value::Int(((size / unit as f64).round() as i64).saturating_mul(unit).clamp(least, most)),
        )
    };
    tuned[0].iter().map(field).collect()
}

/// Returns new keys for each thin region, the same each time. `is_legal` says whether the op takes a key.
pub fn more_keys(
    section: &DeviceResults,
    regions: &[SavedRegion],
    is_legal: impl Fn(&Key) -> bool,
) -> Vec<Key> {
    let (thin, mut random) =
        (Vec::from_iter(regions.iter().filter(|it| is_thin(it))), fastrand::Rng::with_seed(0));
    let wanted = FOR_A_REGION.min(FOR_ALL / thin.len().max(1));
    let mut keys = Vec::new();
    for region in thin {
        let is_inside = |key: &&Key| region.holds(key);
        let (tuned, mut seen) =
            (Vec::from_iter(section.entries.iter().map(|it| &it.key).filter(is_inside)), BTreeSet::new());
        let drawn = (0..ATTEMPTS * wanted).map(|_| draw(&tuned, &mut random));
        keys.extend(
            drawn
                .filter(|key| seen.insert(key.clone()) && section.entry(key).is_none() && is_legal(key))
                .take(wanted),
        );
    }
    keys
}
