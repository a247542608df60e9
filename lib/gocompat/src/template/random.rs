//! The source of a template's random values. With the same seed they are the same in every version, because a
//! password that a template made must not change with a commit or an upgrade.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;

use sha2::{Digest, Sha256};

/// The functions that draw from it.
pub const FUNCTIONS: [&str; 8] =
    ["randAlphaNum", "randAlpha", "randNumeric", "randAscii", "randInt", "randBytes", "shuffle", "uuidv4"];

pub type Seed = [u8; 32];

/// Gives the seed for the calls on a line of the template. Lines with equal seeds continue one sequence.
pub type Seeds<'a> = &'a (dyn Fn(usize) -> Seed + Sync);

pub(super) struct Random<'a> {
    seeds: Seeds<'a>,
    line: Cell<usize>,
    drawn: RefCell<HashMap<Seed, u64>>,
}

impl<'a> Random<'a> {
    pub fn new(seeds: Seeds<'a>) -> Self {
        Self { seeds, line: Cell::new(1), drawn: RefCell::default() }
    }

    pub fn move_to(&self, line: usize) {
        self.line.set(line);
    }

    /// The numbers for one call. They are SHA-256 in counter mode, since the `rand` crate promises no stable output.
    pub fn sequence(&self) -> Sequence {
        let seed = (self.seeds)(self.line.get());
        let mut drawn = self.drawn.borrow_mut();
        let call = drawn.entry(seed).or_default();
        *call += 1;
        Sequence { start: Sha256::new().chain_update(seed).chain_update(call.to_be_bytes()), position: 0 }
    }
}

pub(super) struct Sequence {
    start: Sha256,
    position: u64,
}

impl Sequence {
    /// A number below `bound`, which is above 0. Reducing 128 bits leaves no bias that could be measured.
    pub fn below(&mut self, bound: u64) -> u64 {
        self.position += 1;
        let digest = self.start.clone().chain_update(self.position.to_be_bytes()).finalize();
        let wide = digest.iter().take(16).fold(0, |number, byte| number << 8 | u128::from(*byte));
        (wide % u128::from(bound)) as u64
    }
}
