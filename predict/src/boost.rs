//! Gradient boosting of regression trees, over features that are sorted into bins.

use fastrand::Rng;

const BINS: usize = u128::BITS as usize;
const DEPTH: usize = 8;
/// The learning rate: the fraction of each tree's estimate that is added to the sum.
const LEARNING_RATE: f32 = 0.1;
/// The probability that a split considers a given feature, and that a tree trains on a given example.
const SUBSAMPLE: f32 = 0.85;
/// L2 regularisation: each leaf counts this many extra examples with a residual of 0, which shrinks the
/// estimates of small leaves.
const PRIOR: f32 = 3.0;

enum RegressionNode {
    /// Examples in the bins up to `last_bin` go to the next node, and the others to the node `above`.
    Split {
        feature: usize,
        last_bin: u8,
        above: usize,
    },
    Leaf(f32),
}

/// A sum of regression trees.
pub struct Ensemble {
    /// For each feature, the values at which one bin ends and the next begins.
    edges: Vec<Vec<f32>>,
    mean: f32,
    trees: Vec<Vec<RegressionNode>>,
}

/// Returns edges that give each bin about as many distinct values. Each edge is midway between two values.
fn edges(values: &[f32]) -> Vec<f32> {
    let mut distinct = Vec::from(values);
    distinct.sort_by(f32::total_cmp);
    distinct.dedup();
    let all = Vec::from_iter(distinct.windows(2).map(|pair| pair[0].midpoint(pair[1])));
    let count = all.len().min(BINS - 1);
    (0..count).map(|edge| all[edge * all.len() / count]).collect()
}

fn binned(edges: &[Vec<f32>], features: &[Vec<f32>]) -> Vec<Vec<u8>> {
    let bins = |(edges, values): (&Vec<f32>, &Vec<f32>)| {
        values.iter().map(|value| edges.partition_point(|it| it < value) as u8).collect()
    };
    edges.iter().zip(features).map(bins).collect()
}

fn predict(tree: &[RegressionNode], bins: &[Vec<u8>], example: usize) -> f32 {
    let mut index = 0;
    loop {
        match tree[index] {
            RegressionNode::Split { feature, last_bin, above } => {
                index = if bins[feature][example] <= last_bin { index + 1 } else { above }
            }
            RegressionNode::Leaf(value) => return value,
        }
    }
}

struct RegressionTreeBuilder<'a> {
    /// The bin of each example, indexed by feature and then by example.
    bins: &'a [Vec<u8>],
    residuals: Vec<f32>,
    random: Rng,
}

impl RegressionTreeBuilder<'_> {
    /// Returns the feature and the last bin of the best split, among a random subset of the features.
    fn split(&mut self, examples: &[usize]) -> Option<(usize, u8)> {
        let targets = Vec::from_iter(examples.iter().map(|&example| self.residuals[example]));
        let (total, count) = (targets.iter().sum::<f32>(), targets.len() as f32);
        let (mut best, mut most) = (None, total * total / (count + PRIOR));
        let mut histogram = [(0.0, 0.0); BINS];
        for (feature, bins) in self.bins.iter().enumerate().filter(|_| self.random.f32() < SUBSAMPLE) {
            // Most nodes have far fewer examples than there are bins, so only the occupied bins are visited and cleared.
            let mut occupied = 0_u128;
            for (&example, target) in examples.iter().zip(&targets) {
                let bin = usize::from(bins[example]) % BINS;
                histogram[bin] = (histogram[bin].0 + target, histogram[bin].1 + 1.0);
                occupied |= 1 << bin;
            }
            let (mut sum, mut below, mut last) = (0.0, 0.0, 0);
            while occupied != 0 {
                let bin = occupied.trailing_zeros() as usize;
                let (its_sum, its_count) = std::mem::take(&mut histogram[bin]);
                occupied &= occupied - 1;
                let merit = sum * sum / (below + PRIOR) + (total - sum).powi(2) / (count - below + PRIOR);
                if merit > most && below > 0.0 {
                    (best, most) = (Some((feature, last..bin as u8)), merit);
                }
                (sum, below, last) = (sum + its_sum, below + its_count, bin as u8);
            }
        }
        // The threshold is drawn from the whole gap between two occupied bins, so that the sum of the trees
        // crosses the gap smoothly.
        best.map(|(feature, gap)| (feature, self.random.u8(gap)))
    }

    fn grow(&mut self, tree: &mut Vec<RegressionNode>, examples: Vec<usize>, depth: usize) {
        let Some((feature, last_bin)) =
            (depth > 0 && examples.len() > 1).then(|| self.split(&examples)).flatten()
        else {
            let total: f32 = examples.iter().map(|&example| self.residuals[example]).sum();
            return tree.push(RegressionNode::Leaf(LEARNING_RATE * total / (examples.len() as f32 + PRIOR)));
        };
        let (low, high) = examples.into_iter().partition(|&example| self.bins[feature][example] <= last_bin);
        let index = tree.len();
        tree.push(RegressionNode::Leaf(0.0));
        self.grow(tree, low, depth - 1);
        tree[index] = RegressionNode::Split { feature, last_bin, above: tree.len() };
        self.grow(tree, high, depth - 1);
    }
}

impl Ensemble {
    /// Fits `rounds` trees. `features` has a list for each feature, with a value for each target.
    pub fn fit(features: &[Vec<f32>], targets: &[f32], rounds: usize) -> Self {
        let mean = targets.iter().sum::<f32>() / targets.len().max(1) as f32;
        let edges = Vec::from_iter(features.iter().map(|values| edges(values)));
        let (bins, residuals) =
            (&binned(&edges, features), targets.iter().map(|target| target - mean).collect());
        let mut builder = RegressionTreeBuilder { bins, residuals, random: Rng::with_seed(0) };
        let mut trees = Vec::new();
        for _ in 0..rounds {
            let examples = (0..targets.len()).filter(|_| builder.random.f32() < SUBSAMPLE).collect();
            let mut tree = Vec::new();
            builder.grow(&mut tree, examples, DEPTH);
            for (example, residual) in builder.residuals.iter_mut().enumerate() {
                *residual -= predict(&tree, bins, example);
            }
            trees.push(tree);
        }
        Self { edges, mean, trees }
    }

    /// Returns the estimates for `count` examples, whose `features` are laid out as for [`Ensemble::fit`].
    pub fn predict(&self, features: &[Vec<f32>], count: usize) -> Vec<f32> {
        let (bins, mut estimates) = (binned(&self.edges, features), vec![self.mean; count]);
        for tree in &self.trees {
            estimates.iter_mut().enumerate().for_each(|(example, it)| *it += predict(tree, &bins, example));
        }
        estimates
    }
}
