//! Turns an op's results into the runtime's [`Choices`], which codegen writes out and `explain` selects from.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use pretune::Device;
use pretune::Explanation;
use pretune::choices::{self, Choices, Field, Model, Node, Owned, Rank};
use pretune::fallback::{FallbackOrder, IN_RANGE, ListedPlan};

use super::{
    Build, Cell, Choice, DeviceResults, Entry, Prediction, RankingRule, Restriction, SavedRegion, defaults,
    range,
};
use crate::{GuardExpr, Key, Scope, Signature, Text, Value, digest, plan_id};

/// The distinct plans of an op on all devices, and the choices among them.
#[non_exhaustive]
pub struct Catalogue<'a> {
    /// The sections, sorted by device. Several files may each have a section for the same device.
    pub sections: Vec<&'a DeviceResults>,
    /// The first section's signature. Each kind has the words of all sections, in sorted order.
    pub signature: Signature,
    /// The distinct plans. The choices refer to a plan by its index here.
    pub plans: Vec<Choice<'a>>,
    /// The learned guards of each plan.
    learned: Vec<Vec<GuardExpr>>,
    /// The id of each plan.
    pub ids: Vec<String>,
    /// The entry behind each row of `choices.entries`.
    pub entries: Vec<&'a Entry>,
    /// The data from which the runtime selects a plan.
    pub choices: Choices<Owned>,
}

/// Gives each distinct plan an index, in the order of first use. The same code under other learned guards counts
/// as another plan.
#[derive(Default)]
struct PlanIndexer<'a> {
    plans: Vec<Choice<'a>>,
    learned: Vec<Vec<GuardExpr>>,
    /// The indices by recipe, parameters, kernels and guards, so that devices of one architecture can share a
    /// plan.
    by_content: HashMap<String, usize>,
    /// The indices of builds that a section's entries have used before, which saves serialising them again.
    by_address: HashMap<(*const DeviceResults, *const Build), usize>,
}

impl<'a> PlanIndexer<'a> {
    /// Returns the index of a plan. The `restrictions` that name the plan become its learned guards.
    fn of_choice<'r>(
        &mut self,
        choice: Choice<'a>,
        restrictions: impl Iterator<Item = &'r Restriction>,
    ) -> usize {
        let Choice { source, params, when, .. } = choice;
        let own = restrictions.filter(|it| it.is_for(&source.recipe.name, params));
        let learned =
            BTreeMap::from_iter(own.flat_map(Restriction::guards).map(|it| (it.node.to_string(), it)));
        let kernels = Vec::from_iter(choice.kernels().map(|it| (&it.file, &it.symbol, &it.convention)));
        let content = (&source.recipe, params, kernels, when, Vec::from_iter(learned.keys()));
        *self.by_content.entry(ron::to_string(&content).unwrap_or_default()).or_insert_with(|| {
            self.plans.push(choice);
            self.learned.push(learned.into_values().collect());
            self.plans.len() - 1
        })
    }

    /// Returns the index of an entry's plan, which only its own section's restrictions bind.
    fn of_build(&mut self, section: &'a DeviceResults, build: &'a Arc<Build>) -> Option<usize> {
        let address = (std::ptr::from_ref(section), Arc::as_ptr(build));
        if !self.by_address.contains_key(&address) {
            let index = self.of_choice(section.choice(build)?, section.restrictions.iter());
            self.by_address.insert(address, index);
        }
        self.by_address.get(&address).copied()
    }
}

/// Encodes a key as a table holds it: the value of each size, and the index of each kind's word.
fn fields(signature: &Signature, key: &Key) -> Vec<usize> {
    let field = |(name, value): (&Text, &Value)| match value {
        Value::Int(size) => *size as usize,
        word => {
            signature.kinds.get(name).and_then(|words| words.binary_search(word).ok()).unwrap_or(usize::MAX)
        }
    };
    key.iter().map(field).collect()
}

fn joined_signature(sections: &[&DeviceResults]) -> Signature {
    let mut signature = sections.first().map(|first| first.signature()).unwrap_or_default();
    let words =
        |field| BTreeSet::from_iter(sections.iter().filter_map(|it| it.kinds.get(field)).flatten().cloned());
    signature.kinds = signature.kinds.names().map(|field| (field, Vec::from_iter(words(field)))).collect();
    signature
}

impl<'a> Catalogue<'a> {
    /// Joins sections whose keys have the same fields. If two have an entry for one device and key, the first is
    /// used.
    pub fn new(op: &str, sections: impl IntoIterator<Item = &'a DeviceResults>) -> Self {
        let mut sections = Vec::from_iter(sections);
        sections.sort_by_key(|section| section.device);
        let (signature, mut indexer) = (joined_signature(&sections), PlanIndexer::default());
        // Any device may run a default or a predicted plan, so the restrictions of all devices apply to those.
        let implied = Vec::from_iter(sections.iter().flat_map(|section| section.imported_failures()));
        let restrictions = || sections.iter().flat_map(|section| &section.restrictions).chain(&implied);
        let mut default_indices = Vec::new();
        for choice in defaults(&sections) {
            let index = indexer.of_choice(choice, restrictions());
            if !default_indices.contains(&index) {
                default_indices.push(index);
            }
        }

        let unsound = sections.iter().flat_map(|section| &section.unsound);
        let unsound = BTreeSet::from_iter(unsound.map(|plan| plan_id(&plan.source, &plan.params)));
        let (mut devices, mut rows, mut regions) = (Vec::new(), Vec::new(), Vec::new());
        let (mut intervals, has_ranges) = (Vec::new(), sections.iter().any(|it| !it.ranges.is_empty()));
        for (device, of_device) in sections.chunk_by(|a, b| a.device == b.device).enumerate() {
            devices.push(of_device[0].device);
            let entries = of_device.iter().flat_map(|&it| it.entries.iter().map(move |entry| (it, entry)));
            for (section, entry) in entries {
                let mut row = vec![device];
                row.extend(fields(&signature, &entry.key));
                for plan in &entry.plans {
                    let share = entry.plans[0].time_us / plan.time_us;
                    let index = indexer.of_build(section, &plan.build);
                    row.extend(index.map(|index| Rank::new(index, share).word()));
                }
                rows.push((row, entry));
            }
            let index_of = |section: &'a DeviceResults, build| {
                Some(indexer.of_choice(section.choice(build)?, restrictions()))
            };
            intervals.extend(
                has_ranges.then(|| range::intervals(of_device, |key| fields(&signature, key), index_of)),
            );
            let predicting =
                of_device.iter().filter_map(|&section| Some((section, section.prediction.as_ref()?)));
            let largest = predicting.max_by_key(|(section, _)| section.entries.len());
            regions.push(largest.map_or_else(Vec::new, |(section, prediction)| {
                let runs_here = |index: &usize| indexer.plans[*index].runs_on(&section.device);
                let mut columns = vec![Vec::from_iter(default_indices.iter().copied().filter(runs_here))];
                for build in &prediction.plans {
                    let index = |choice| indexer.of_choice(choice, restrictions().chain(&prediction.limits));
                    columns.push(Vec::from_iter(section.choice(build).map(index)));
                }
                RegionBuilder { signature: &signature, section, prediction, columns }.regions()
            }));
        }
        let stand_ins = sections.iter().filter_map(|section| section.choice(section.stand_in()?));
        let stand_ins = stand_ins.map(|choice| indexer.of_choice(choice, restrictions())).collect();
        let device_and_key = ..=signature.key.len();
        rows.sort_by(|(a, _), (b, _)| a[device_and_key].cmp(&b[device_and_key]));
        rows.dedup_by(|(a, _), (b, _)| a[device_and_key] == b[device_and_key]);
        let (rows, entries): (Vec<_>, _) = rows.into_iter().unzip();

        let field = |name: &Text| Field {
            name: name.to_string(),
            words: signature.kinds.get(name).into_iter().flatten().map(Value::to_string).collect(),
        };
        let key = signature.key.iter().map(field).collect();
        let ids =
            Vec::from_iter(indexer.plans.iter().map(|plan| plan_id(&plan.source.recipe.name, plan.params)));

        // A confined plan serves only the keys that it was tuned on. That includes every plan but the default of a
        // batch-invariant op, since it is known to give the default's bits only on those keys.
        let is_confined = |index: &usize| {
            unsound.contains(&ids[*index])
                || (signature.is_batch_invariant() && !default_indices.contains(index))
        };
        let confined = (0..ids.len()).filter(is_confined).collect();
        Self {
            choices: Choices {
                op: op.into(),
                key,
                devices,
                entries: rows.into_iter().collect(),
                index: None,
                intervals,
                regions,
                defaults: default_indices,
                stand_ins,
                confined,
            },
            ids,
            plans: indexer.plans,
            learned: indexer.learned,
            sections,
            signature,
            entries,
        }
    }

    /// Returns the guards of the plan at an index: first the spec's conditions, and then the learned ones.
    pub fn guards(&self, index: usize) -> impl Iterator<Item = GuardExpr> {
        self.plans[index].guards().chain(self.learned[index].iter().cloned())
    }

    /// Tests a call as [`Choice::admit`] does, and then against the learned guards. The error is the guard that
    /// fails.
    fn admit(&self, index: usize, signature: &Signature, call: &Scope) -> Result<(), String> {
        self.plans[index].admit(signature, call)?;
        self.learned[index].iter().find(|it| !it.holds(call)).map_or(Ok(()), |it| Err(it.node.to_string()))
    }

    /// Encodes a key as a table holds it: the value of each size, and the index of each kind's word.
    pub fn fields(&self, key: &Key) -> Vec<usize> {
        fields(&self.signature, key)
    }

    /// Returns the value of [`pretune::Table::code_digest`], which does not change when keys, values or devices
    /// are added.
    pub fn code_digest(&self) -> u64 {
        let sources = self.sections.iter().flat_map(|section| section.sources_and_reference());
        let code =
            BTreeSet::from_iter(sources.map(|it| ron::to_string(&(&it.recipe, &it.built_from.hash)).ok()));
        let op = ron::to_string(&self.signature.without_value_lists()).ok();
        u64::from_str_radix(&digest([op].into_iter().chain(code).flatten()), 16).unwrap_or(0)
    }

    /// Returns what a table of Rust kernels has in place of [`Self::code_digest`] in a debug build. The live tuner's
    /// times there say nothing of optimised code, so its findings are kept apart.
    pub fn debug_code_digest(&self) -> u64 {
        !self.code_digest()
    }

    /// Returns the state of plan selection with which a new handle on this device starts.
    pub fn fallback_order(&self, device: &Device) -> FallbackOrder<'_, Owned> {
        let listed = self
            .plans
            .iter()
            .zip(&self.ids)
            .map(|(plan, id)| ListedPlan { id, runs_here: plan.runs_on(device) });
        FallbackOrder::new(&self.choices, listed, device)
    }

    /// Explains which plan a table gives a key on a tuned device, assuming aligned buffers and the sample scalars.
    pub fn explain(
        &self,
        order: &FallbackOrder<'_, Owned>,
        section: &DeviceResults,
        key: &Key,
    ) -> Explanation {
        let signature = section.signature();
        let call = section.scope(&signature, key);
        let in_range = signature.is_in_range(&call).then_some(()).ok_or(IN_RANGE);
        order.explain(&self.fields(key), |index| {
            in_range.map_err(Into::into).and_then(|()| self.admit(index, &signature, &call))
        })
    }
}

/// Builds the runtime's regions from a saved prediction, by turning columns into plan indices and words into
/// numbers.
struct RegionBuilder<'a> {
    signature: &'a Signature,
    section: &'a DeviceResults,
    prediction: &'a Prediction,
    /// The plan indices for each column. The default's column may have several builds, or none.
    columns: Vec<Vec<usize>>,
}

impl RegionBuilder<'_> {
    fn regions(&self) -> Vec<choices::Region<Owned>> {
        if self.prediction.rule == RankingRule::Exact {
            return vec![choices::Region { bounds: Vec::new(), default_percent: 0, model: Model::ExactOnly }];
        }
        self.prediction.regions.iter().map(|region| self.region(region)).collect()
    }

    /// Turns an encoded ranking of columns into an encoded ranking of plan indices.
    fn ranks(&self, by_column: &[usize]) -> Vec<usize> {
        let ranks = Vec::from_iter(Rank::all(by_column));
        let of_plans = |(position, &rank): (usize, &Rank)| {
            // After the last rank, selection falls back to all builds of the default anyway. So they need listing only
            // if another plan follows.
            let most = if position + 1 == ranks.len() { 1 } else { usize::MAX };
            let indices = self.columns.get(rank.index).into_iter().flatten().take(most);
            indices.map(move |&index| Rank { index, ..rank }.word())
        };
        ranks.iter().enumerate().flat_map(of_plans).collect()
    }

    fn region(&self, region: &SavedRegion) -> choices::Region<Owned> {
        let (mut kinds, mut sizes) =
            (fields(self.signature, &region.kinds).into_iter(), region.reach.iter().copied());
        let bound = |name: &Text| match self.signature.kinds.get(name) {
            Some(_) => kinds.next().map(|word| (word, word)),
            None => sizes.next(),
        };
        let node = |node: &Node<Vec<usize>>| {
            if let Node::Leaf(ranks) = node { Node::Leaf(self.ranks(ranks)) } else { node.clone() }
        };
        let point = |entry: &Entry| {
            let ranks = self.ranks(&Cell::ranking(&entry.cover_us.read()?));
            let is_here = region.kinds.iter().all(|(name, word)| entry.key.get(name) == Some(word));
            (is_here && !ranks.is_empty()).then(|| [fields(self.signature, &entry.key), ranks].concat())
        };
        choices::Region {
            bounds: self.signature.key.iter().filter_map(bound).collect(),
            default_percent: (100.0 * region.expected.default_share).round() as u8,
            model: match self.prediction.rule.nearest() {
                _ if self.prediction.plans.is_empty() && region.expected.default_share > 0.0 => {
                    Model::NoPlans
                }
                _ if !region.expected.beats_default && region.expected.seems_to_gain() => Model::Inconclusive,
                _ if !region.expected.beats_default => Model::Unproven,
                Some(rule) => Model::Nearest(rule, self.section.entries.iter().filter_map(point).collect()),
                None => Model::Tree(region.tree.iter().map(node).collect()),
            },
        }
    }
}
