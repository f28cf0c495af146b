//! What one side of a bond tells the other. Each report holds the whole state, so any of them may be lost.

use arrayvec::ArrayVec;
use ucs::racy::Racy;

use super::MAX_RAILS;
use crate::engine::wire;
use crate::{Error, Result};

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Report {
    pub(super) serial: u64,
    pub(super) delivered: u64,
    pub(super) slots: ArrayVec<SlotReport, MAX_RAILS>,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct SlotReport {
    /// Generations up to this one are closed.
    pub(super) closed: u64,
    /// That of the open rail, or zero.
    pub(super) generation: u64,
    /// The number of records that have come by that rail.
    pub(super) arrived: u64,
    pub(super) is_silent: bool,
}

impl Report {
    pub(super) fn encode(&self) -> ArrayVec<u64, { 2 + 4 * MAX_RAILS }> {
        let slots =
            self.slots.iter().flat_map(|it| [it.closed, it.generation, it.arrived, it.is_silent.into()]);
        [self.serial, self.delivered].into_iter().chain(slots).collect()
    }

    pub(super) fn decode(record: Racy<'_>) -> Result<Self> {
        let (([serial, delivered], mut rest), mut slots) = (wire::parse(record)?, ArrayVec::new());
        while !rest.is_empty() {
            let ([closed, generation, arrived, is_silent], after) = wire::parse(rest)?;
            slots
                .try_push(SlotReport { closed, generation, arrived, is_silent: is_silent != 0 })
                .map_err(|_| Error::Protocol("it reports on too many rails"))?;
            rest = after;
        }
        Ok(Self { serial, delivered, slots })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::ENGINE;

    #[test]
    fn a_report_is_read_and_written_as_in_its_fixture() {
        let slots = [(0, 1, 7, true), (2, 0, 0, false)].map(|(closed, generation, arrived, is_silent)| {
            SlotReport { closed, generation, arrived, is_silent }
        });
        let report = Report { serial: 3, delivered: 9, slots: slots.into_iter().collect() };
        assert_eq!(report.encode()[..], ENGINE.words("rail report"));
        assert_eq!(Report::decode(ENGINE.get("rail report")[..].into()), Ok(report));
    }
}
