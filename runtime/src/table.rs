//! An op's static table.

use crate::choices::Choices;
use crate::library::Library;
use crate::signature::Arg;
use crate::{Device, Guard, Launch, Op, Plan};

/// A build of the reference, and the calls that it was built for.
pub struct Reference<O: Op> {
    /// What a call must meet.
    pub guards: &'static [Guard<O::Call>],
    /// How it runs.
    pub launch: Launch<O>,
}

/// All that is known of an op. Generated code holds one as a `static`.
pub struct Table<O: Op> {
    /// Which plans serve which keys.
    pub choices: Choices,
    /// The library that some of its plans call.
    pub library: Option<Library>,
    /// Whether every plan must give the very bits of the default.
    pub batch_invariant: bool,
    /// The op's arguments.
    pub args: &'static [Arg<O::Call>],
    /// Every kept plan.
    pub plans: &'static [Plan<O>],
    /// Builds of the reference, for the live tuner.
    pub references: &'static [Reference<O>],
    /// A digest of the op and its sources. What the live tuner found holds for as long as this does.
    pub code_digest: u64,
    /// A digest of those and of the choices.
    pub digest: u64,
}

impl<O: Op> Table<O> {
    /// The op's name.
    pub const fn name(&self) -> &'static str {
        self.choices.op
    }

    /// The winner for a device and a key. It works in a `const`, and sees no pins or denials.
    pub const fn winner(&self, device: &Device, key: &[usize]) -> Option<&'static Plan<O>> {
        match self.choices.winner(device, key) {
            Some(place) => Some(&self.plans[place]),
            None => None,
        }
    }
}
