//! A source of one's own. This one works its values out in code: it offers a spec's kernel again
//! with each parameter halfway between the listed values.
//!
//! ```sh
//! cargo run -p own-source -- examples/quickstart/cpu/transpose.ron target/own.tuned.ron
//! ```

use std::path::{Path, PathBuf};

use pretune::Device;
use pretune::measure::Rejection;
use pretune_schema::results::Provenance;
use pretune_schema::{Map, Params, Recipe, Spec, Value};
use pretune_tuner::source::{Built, RustSource};
use pretune_tuner::{Error, Options, Source, Tuner};

struct Between {
    recipe: Recipe,
    params: Map<Vec<Value>>,
    compiler: RustSource,
}

impl Source for Between {
    fn recipe(&self) -> &Recipe {
        &self.recipe
    }

    fn params(&self) -> &Map<Vec<Value>> {
        &self.params
    }

    fn provenance(&self) -> &Provenance {
        self.compiler.provenance()
    }

    fn compiler(&self) -> &str {
        self.compiler.compiler()
    }

    fn fingerprint(&self, params: &Params) -> Option<String> {
        self.compiler.fingerprint(params)
    }

    /// Any compiler or code generator can stand here. For a GPU, it only has to leave a cubin.
    fn build(
        &self,
        params: &Params,
        device: &Device,
        folder: &Path,
    ) -> Result<Result<Built, Rejection>, Error> {
        self.compiler.build(params, device, folder)
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    pretune_tuner::serve_if_worker();
    let [spec, results]: [PathBuf; 2] = Vec::from_iter(std::env::args_os().skip(1).map(PathBuf::from))
        .try_into()
        .map_err(|_| "usage: own-source SPEC RESULTS")?;
    let spec = Spec::load(&spec)?;

    let kernel = &spec.sources[0];
    let halfway = |pair: &[Value]| {
        if let [Value::Int(a), Value::Int(b)] = pair { Some(Value::Int(a.midpoint(*b))) } else { None }
    };
    let between = |values: &[Value]| Vec::from_iter(values.windows(2).filter_map(halfway));
    let mut recipe = kernel.recipe.clone();
    recipe.name = "between".into();
    let own = Between {
        recipe,
        params: kernel.params.iter().map(|(name, values)| (name.clone(), between(values))).collect(),
        compiler: RustSource::new(&spec, kernel, &Options::default())?,
    };

    for entry in Tuner::new(&spec).source(&own).run(&results)?.into_iter().flat_map(|summary| summary.entries)
    {
        let winner = &entry.plans[0];
        println!("{}: {} {} wins among {} candidates", entry.key, winner.source, winner.params, entry.tried);
    }
    Ok(())
}
