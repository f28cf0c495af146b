//! The sending halves of all lanes.

use arrayvec::ArrayVec;

use super::bond::Bonds;
use super::{InlineLane, Typed};
use crate::transport::Link;

pub(super) const MAX_LANES: usize = 16;

#[derive(Default)]
pub(crate) struct Lanes {
    /// In place, which spares every send a load.
    pub(crate) list: ArrayVec<Lane, MAX_LANES>,
    pub(super) bonds: Bonds,
}

pub(crate) struct Lane {
    pub(crate) link: Typed<dyn Link>,
    pub(crate) is_network: bool,
    pub(super) endpoints: usize,
}

impl Lane {
    pub(crate) fn new(link: impl Link) -> Self {
        Self { link: Typed::link(link), is_network: false, endpoints: 0 }
    }
}

impl Lanes {
    /// The link for the endpoints of `lane`, which may be [`BONDED`](super::bond::BONDED).
    #[inline(always)]
    pub(crate) fn link(&mut self, lane: usize) -> &mut dyn Link {
        if lane < self.list.len() { &mut *self.list[lane].link } else { self }
    }

    /// The same, if that is the first and is `L`. Its address then does not wait for the endpoint to be loaded.
    #[inline(always)]
    pub(crate) fn inline<L: InlineLane>(&mut self, lane: usize) -> Option<&mut L::Link> {
        self.list.first_mut()?.link.get().filter(|_| lane == 0)
    }

    #[inline(always)]
    pub(crate) fn of_type<L: Link>(&mut self) -> Option<&mut L> {
        self.list.iter_mut().find_map(|lane| lane.link.get())
    }

    #[inline(always)]
    pub(super) fn nth_of_type<L: Link>(&mut self, nth: usize) -> Option<&mut L> {
        self.list.iter_mut().filter_map(|lane| lane.link.get()).nth(nth)
    }
}
