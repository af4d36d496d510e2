//! Counts the kernels that plans launch, which decides their [handicap](race::handicap_us) against the default.

use pretune::Device;
use pretune::library::Settings;
use pretune::measure::race;
use pretune_schema::{Params, Recipe, Signature, library};

use super::Task;
use crate::candidate::Candidate;

/// Returns how many kernels a library launches with some settings.
pub fn kernels_of_library(settings: &Params) -> usize {
    Settings::from_iter(library::settings(settings).unwrap_or_default()).kernels()
}

/// Returns how many kernels a plan launches, as far as its parameters tell. A CPU launches none.
pub fn kernels(recipe: &Recipe, params: &Params, signature: &Signature, device: Device) -> usize {
    match device {
        Device::Cpu(_) => 0,
        _ if recipe.names_kernels() => kernels_of_library(params),
        _ => recipe.launches(signature, params).len(),
    }
}

impl Task<'_> {
    fn kernels(&self, candidate: &Candidate<'_>) -> usize {
        let recipe = candidate.source.recipe();
        // A library's default has no parameters, but the listing has the settings of its pick.
        let listed = self.listings.get(&recipe.name).and_then(|it| it.kernels.get(&candidate.params));
        let params = listed.map_or(&candidate.params, |it| &it.settings);
        kernels(recipe, params, &self.problem.signature, self.problem.device)
    }

    /// Returns the microseconds to add to a candidate's time when it competes on this key.
    pub fn handicap_us(&self, candidate: &Candidate<'_>, default: Option<&Candidate<'_>>) -> f64 {
        default.map_or(0.0, |default| race::handicap_us(self.kernels(candidate), self.kernels(default)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_split_sum_is_known_to_take_a_library_two_kernels() {
        let count = |settings: &str| kernels_of_library(&library::params(&settings.parse().unwrap()));
        assert_eq!(
            ["", "engine=5 k2=3", "split_k=1 tile=15", "reduction=2 split_k=8"].map(count),
            [1, 1, 1, 2]
        );
    }
}
