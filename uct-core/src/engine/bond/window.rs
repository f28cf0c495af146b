//! A region that was imported over a bond. It takes no atomics: one that was lost with its rail could not be told from one that was done.

use ucs::racy::Racy;

use super::transfers::{Transfers, Work};
use crate::engine::Lanes;
use crate::transport::{Direction, Fill, InFlight, Link, Started, Window};
use crate::{Ep, Error, Refused, Result, Token};

#[derive(Debug)]
pub(super) struct BondWindow {
    pub(super) ep: Ep,
    pub(super) handle: u64,
}

impl BondWindow {
    fn transfers<'a>(&self, link: &'a mut dyn Link) -> Result<&'a mut Transfers> {
        link.downcast::<Lanes>().bonds.get(self.ep).map(|bond| &mut bond.transfers).ok_or(Error::StaleEp)
    }

    fn start(&self, link: &mut dyn Link, offset: u64, len: usize, work: Work) -> Result<()> {
        self.transfers(link)?.push((self.handle, offset), len, work);
        link.downcast::<Lanes>().transmit(self.ep);
        Ok(())
    }
}

impl Window for BondWindow {
    fn write(&self, link: &mut dyn Link, offset: u64, max_len: usize, fill: Fill<'_>) -> Result<()> {
        let transfers =
            Some(self.transfers(link)?).filter(|it| it.takes_writes()).ok_or(Error::WouldBlock)?;
        let mut bytes = transfers.spare_bytes(max_len);
        let len = fill(bytes[..].as_mut().into())?;
        self.start(link, offset, len, Work::Write(bytes))
    }

    fn read<'a>(
        &self,
        link: &'a mut dyn Link,
        offset: u64,
        len: usize,
        token: Token,
    ) -> Result<Started<Racy<'a>>> {
        let bytes = self.transfers(link)?.spare_bytes(len);
        self.start(link, offset, len, Work::Read(token, bytes)).map(|()| Started::Pending)
    }

    fn transfer(
        &self,
        link: &mut dyn Link,
        offset: u64,
        direction: Direction,
        local: InFlight,
        token: Token,
    ) -> Result<Started<InFlight, InFlight>, Refused> {
        match (self.transfers(link), local.left()) {
            (Err(error), _) => Err(local.refuse(error)),
            (_, 0) => Ok(Started::Done(local)),
            (Ok(transfers), len) => {
                let work = Work::Transfer(token, direction, transfers.share(local));
                transfers.push((self.handle, offset), len, work);
                link.downcast::<Lanes>().transmit(self.ep);
                Ok(Started::Pending)
            }
        }
    }
}
