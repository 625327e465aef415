//! A set of HTTP error statuses.

use std::fmt;
use std::ops::RangeInclusive;

/// The statuses that a set can hold.
const ERRORS: RangeInclusive<u16> = 400..=599;

/// A set of HTTP statuses from 400 to 599. An array converts with `.into()`.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Statuses {
    bits: [u64; 4],
    /// A number that is no error status. It is kept so that the validator can name it.
    pub(super) invalid: Option<u16>,
}

impl Statuses {
    /// Whether `status` is in the set.
    #[must_use]
    pub fn contains(&self, status: u16) -> bool {
        position(status).is_some_and(|(word, bit)| self.bits[word] & bit != 0)
    }

    /// The statuses, from the lowest.
    pub fn iter(&self) -> impl Iterator<Item = u16> {
        ERRORS.filter(|&status| self.contains(status))
    }
}

fn position(status: u16) -> Option<(usize, u64)> {
    let index = ERRORS.contains(&status).then(|| usize::from(status - ERRORS.start()))?;
    Some((index / 64, 1 << (index % 64)))
}

impl FromIterator<u16> for Statuses {
    fn from_iter<I: IntoIterator<Item = u16>>(statuses: I) -> Self {
        let mut set = Self::default();
        for status in statuses {
            match position(status) {
                Some((word, bit)) => set.bits[word] |= bit,
                None => set.invalid = Some(status),
            }
        }
        set
    }
}

impl<const N: usize> From<[u16; N]> for Statuses {
    fn from(statuses: [u16; N]) -> Self {
        statuses.into_iter().collect()
    }
}

impl fmt::Debug for Statuses {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}
