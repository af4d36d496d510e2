//! A driver, and the plans that it has loaded.

use std::sync::OnceLock;

use crate::driver::Driver;
use crate::{DriverError, DriverErrorKind, Op, Table};

/// A plan's code once it was first used. An error says that the device will never run it.
type Lazy<T> = OnceLock<Result<T, DriverError>>;

pub struct Loader<O: Op, D: Driver> {
    pub table: &'static Table<O>,
    /// By the plan's place.
    loaded: Box<[Lazy<D::Loaded>]>,
    pub driver: D,
}

impl<O: Op, D: Driver<Code = O::Code>> Loader<O, D> {
    pub fn new(table: &'static Table<O>, driver: D) -> Self {
        Self { table, loaded: table.plans.iter().map(|_| OnceLock::new()).collect(), driver }
    }

    #[inline]
    pub fn load(&self, place: usize) -> Result<&D::Loaded, DriverError> {
        let slot = &self.loaded[place];
        let outcome = match slot.get() {
            Some(outcome) => outcome,
            None => match self.driver.load(self.table.plans[place].launch.code) {
                // Such a failure may pass, so it is not remembered.
                Err(error) if error.kind != DriverErrorKind::Unsupported => return Err(error),
                outcome => slot.get_or_init(|| outcome),
            },
        };
        outcome.as_ref().map_err(Clone::clone)
    }
}
