//! Code that a driver has loaded, each piece on its first use.

use std::sync::OnceLock;

use crate::driver::Driver;
use crate::{DriverError, DriverErrorKind};

/// An error says that the device will never run it.
type Lazy<T> = OnceLock<Result<T, DriverError>>;

pub struct Loaded<D: Driver>(Box<[Lazy<D::Loaded>]>);

impl<D: Driver> Loaded<D> {
    pub fn new(places: usize) -> Self {
        Self((0..places).map(|_| OnceLock::new()).collect())
    }

    /// `code` must be the same each time for one place.
    #[inline]
    pub fn get(&self, place: usize, driver: &D, code: &D::Code) -> Result<&D::Loaded, DriverError> {
        self.get_with(place, || driver.load(code))
    }

    /// The same for code that is loaded in some other way.
    #[inline]
    pub fn get_with(
        &self,
        place: usize,
        load: impl FnOnce() -> Result<D::Loaded, DriverError>,
    ) -> Result<&D::Loaded, DriverError> {
        let slot = &self.0[place];
        let outcome = match slot.get() {
            Some(outcome) => outcome,
            None => match load() {
                // Such a failure may pass, so it is not remembered.
                Err(error) if error.kind != DriverErrorKind::Unsupported => return Err(error),
                outcome => slot.get_or_init(|| outcome),
            },
        };
        outcome.as_ref().map_err(Clone::clone)
    }
}
