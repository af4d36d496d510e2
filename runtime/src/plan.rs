//! A plan: code, how to launch it, and the calls for which it is legal.

use core::fmt;

use crate::Device;

/// The types of one op. Generated code implements this.
pub trait Op: Sized + 'static {
    /// All that guards and sizes may name: the key, the caller's scalars, alignments, the device.
    type Call: 'static;
    /// The values of a plan's parameters.
    type Params: fmt::Debug + 'static;
    /// What a plan runs.
    type Code: Code + 'static;
}

/// Something that a device may be able to run.
pub trait Code {
    /// Whether it was built for this device.
    fn runs_on(&self, device: &Device) -> bool;
}

/// An expression of the spec, compiled. `None` means that it overflows or divides by zero.
pub type Formula<C, T> = fn(&C) -> Option<T>;

/// A condition that a call must meet.
#[derive(Debug)]
pub struct Guard<C> {
    /// The condition, with the plan's parameters filled in.
    pub text: &'static str,
    /// Its test.
    pub holds: Formula<C, bool>,
}

/// The shape of a kernel launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Geometry {
    /// Blocks along x, y and z.
    pub grid: [u32; 3],
    /// Threads of a block along x, y and z.
    pub block: [u32; 3],
    /// Dynamic shared memory.
    pub shared_bytes: u32,
}

impl Geometry {
    /// One thread, which is how a CPU runs a plan.
    pub const SERIAL: Self = Self { grid: [1; 3], block: [1; 3], shared_bytes: 0 };

    /// The limits that [`Geometry::new`] holds a launch to. They are the same on every CUDA GPU.
    pub const LIMITS: &str = "a block has 1 to 1024 threads (64 along z), \
        and a grid 1 to 2^31 - 1 blocks along x and 1 to 65535 along y and z";

    /// A geometry within [`Geometry::LIMITS`].
    #[inline]
    pub fn new(grid: [i64; 3], block: [i64; 3], shared_bytes: i64) -> Option<Self> {
        let within = |sizes: [i64; 3], most: [i64; 3]| {
            let legal = sizes.iter().zip(most).all(|(size, most)| (1..=most).contains(size));
            legal.then(|| sizes.map(|size| size as u32))
        };
        let grid = within(grid, [i32::MAX.into(), 65535, 65535])?;
        let block = within(block, [1024, 1024, 64])?;
        let shared_bytes = shared_bytes.try_into().ok()?;
        (block.iter().product::<u32>() <= 1024).then_some(Self { grid, block, shared_bytes })
    }

    /// The geometry of every CPU plan, as a [`Formula`].
    pub fn serial<C>(_: &C) -> Option<Self> {
        Some(Self::SERIAL)
    }
}

/// Code, and what it takes to launch it.
pub struct Launch<O: Op> {
    /// What runs.
    pub code: &'static O::Code,
    /// Its geometry for a call.
    pub geometry: Formula<O::Call, Geometry>,
    /// The size in bytes of each scratch argument.
    pub scratch: &'static [Formula<O::Call, i64>],
}

impl<O: Op> Launch<O> {
    /// Scratch arguments start at multiples of this in memory.
    pub const SCRATCH_ALIGNMENT: usize = 256;

    /// The size of each scratch argument for a call.
    pub fn scratch_bytes(&self, call: &O::Call) -> impl Iterator<Item = Option<usize>> {
        self.scratch.iter().map(move |bytes| bytes(call)?.try_into().ok())
    }

    /// The aligned workspace that a call needs.
    pub fn workspace_bytes(&self, call: &O::Call) -> Option<usize> {
        self.scratch_bytes(call).try_fold(0_usize, |end, bytes| {
            end.checked_next_multiple_of(Self::SCRATCH_ALIGNMENT)?.checked_add(bytes?)
        })
    }
}

/// A candidate that was verified, timed and kept.
pub struct Plan<O: Op> {
    /// Its source and parameters, which name it whatever its place in the table.
    pub id: &'static str,
    /// Its parameters.
    pub params: O::Params,
    /// What a call must meet.
    pub guards: &'static [Guard<O::Call>],
    /// How it runs.
    pub launch: Launch<O>,
}

impl<O: Op> Plan<O> {
    /// The geometry of its launch for a call, if that is within [`Geometry::LIMITS`].
    pub fn geometry(&self, call: &O::Call) -> Option<Geometry> {
        (self.launch.geometry)(call)
    }

    /// A size of workspace that serves a call, wherever that workspace starts.
    pub fn workspace_bytes(&self, call: &O::Call) -> Option<usize> {
        let bytes = self.launch.workspace_bytes(call)?;
        bytes.checked_add(if bytes == 0 { 0 } else { Launch::<O>::SCRATCH_ALIGNMENT - 1 })
    }

    /// The geometry for a call that this plan may serve with this much workspace.
    ///
    /// # Errors
    /// The first condition that the call does not meet.
    #[inline]
    pub fn admit(&self, call: &O::Call, workspace_bytes: usize) -> Result<Geometry, &'static str> {
        if let Some(guard) = self.guards.iter().find(|guard| (guard.holds)(call) != Some(true)) {
            return Err(guard.text);
        }
        if self.launch.workspace_bytes(call).is_none_or(|needed| needed > workspace_bytes) {
            return Err("the workspace holds the plan's scratch buffers");
        }
        self.geometry(call).ok_or(Geometry::LIMITS)
    }
}

impl<O: Op> fmt::Debug for Plan<O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.id)
    }
}
