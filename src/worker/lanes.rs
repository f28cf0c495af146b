//! The transports inside a worker. Each has a *lane*, whether or not it is in this build or open.
#![allow(unused, reason = "what is used depends on the features")]

use crate::{Ep, Iface, Transport};

/// A transport that a worker has a lane for.
pub(super) trait Seated: Transport {
    const LANE: Lane;

    fn seat(lanes: &mut Lanes) -> &mut Option<Box<Self>>;

    fn seated(lanes: &Lanes) -> Option<&Self>;

    fn lend<'a>(lent: &mut Lent<'a>, tx: &'a mut Self::Sender<'_>);
}

macro_rules! lanes {
    ($($name:literal => $lane:ident, $field:ident: $type:ty;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub(super) enum Lane {
            $($lane,)*
        }

        impl Lane {
            pub(super) const ALL: [Self; LANES] = [$(Self::$lane,)*];

            pub(super) fn name(self) -> &'static str {
                [$($name,)*][self as usize]
            }
        }

        pub(super) const LANES: usize = [$($name,)*].len();

        /// The open ifaces. One is out of its seat while it progresses, so that handlers can reach the rest.
        #[derive(Default)]
        pub(super) struct Lanes {
            $(#[cfg(feature = $name)] pub(super) $field: Option<Box<$type>>,)*
        }

        /// The senders of the ifaces that are out of their seats.
        #[derive(Default)]
        pub(super) struct Lent<'a> {
            $(#[cfg(feature = $name)] pub(super) $field: Option<<$type as Iface>::Sender<'a>>,)*
            lifetime: std::marker::PhantomData<&'a ()>,
        }

        impl Lent<'_> {
            #[inline(always)]
            pub(super) fn reborrow(&mut self) -> Lent<'_> {
                Lent { $(#[cfg(feature = $name)] $field: self.$field.as_mut().map(|tx| tx.reborrow()),)* ..Lent::default() }
            }
        }

        $(#[cfg(feature = $name)]
        impl Seated for $type {
            const LANE: Lane = Lane::$lane;

            #[inline(always)]
            fn seat(lanes: &mut Lanes) -> &mut Option<Box<Self>> {
                &mut lanes.$field
            }

            fn seated(lanes: &Lanes) -> Option<&Self> {
                lanes.$field.as_deref()
            }

            #[inline(always)]
            fn lend<'a>(lent: &mut Lent<'a>, tx: &'a mut Self::Sender<'_>) {
                lent.$field = Some(tx.reborrow());
            }
        })*

        /// Evaluates `$body` with `$alias` as the type of a lane, or `$absent` if this build lacks it.
        macro_rules! with_type {
            ($which:expr, $alias:ident => $body:expr, $absent:expr) => {
                match $which {
                    $(#[cfg(feature = $name)] crate::worker::lanes::Lane::$lane => {
                        type $alias = $type;
                        $body
                    })*
                    #[allow(unreachable_patterns, reason = "a build may have every transport")]
                    _ => $absent,
                }
            };
        }

        /// Evaluates `$call` with `$tx` as what sends on an open lane: the lent sender, or else the iface.
        macro_rules! with_tx {
            ($sender:expr, $which:expr, $tx:ident => $call:expr) => {
                match $which {
                    $(#[cfg(feature = $name)] crate::worker::lanes::Lane::$lane => {
                        match (&mut $sender.lent.$field, &mut $sender.hub.lanes.$field) {
                            (Some($tx), _) => $call,
                            (None, Some($tx)) => $call,
                            (None, None) => unreachable!("the lane is open"),
                        }
                    })*
                    #[allow(unreachable_patterns, reason = "a build may have every transport")]
                    _ => crate::worker::lanes::absent(),
                }
            };
        }
        pub(super) use {with_tx, with_type};
    };
}

// Best first. Of the shared-memory transports, those that trust peers with memory come last.
lanes! {
    "self" => Loopback, loopback: uct_core::Loopback;
    "posix" => Posix, posix: uct_mm::Posix;
    "sysv" => Sysv, sysv: uct_mm::Sysv;
    "xpmem" => Xpmem, xpmem: uct_mm::Xpmem;
    "cma" => Cma, cma: uct_mm::Cma;
    "rc" => Rc, rc: uct_ib::Rc;
    "tcp" => Tcp, tcp: uct_tcp::Tcp;
}

pub(super) fn absent<T>() -> T {
    unreachable!("an open lane is in the build")
}

impl Lane {
    pub(super) fn is_shared_memory(self) -> bool {
        matches!(self, Self::Posix | Self::Sysv | Self::Xpmem | Self::Cma)
    }

    pub(super) fn is_network(self) -> bool {
        matches!(self, Self::Rc | Self::Tcp)
    }
}

/// An endpoint of one of the ifaces.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Wire {
    pub(super) lane: Lane,
    pub(super) ep: Ep,
}

/// A set of lanes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct LaneSet(u8);

impl LaneSet {
    #[inline(always)]
    pub(super) fn insert(&mut self, lane: Lane) {
        self.0 |= 1 << lane as u8;
    }

    pub(super) fn without(self, lane: Lane) -> Self {
        Self(self.0 & !(1 << lane as u8))
    }

    #[inline(always)]
    pub(super) fn contains(self, lane: Lane) -> bool {
        self.0 & 1 << lane as u8 != 0
    }

    #[inline(always)]
    pub(super) fn is_empty(self) -> bool {
        self.0 == 0
    }

    #[inline]
    pub(super) fn iter(self) -> impl Iterator<Item = Lane> {
        let mut left = self.0;
        std::iter::from_fn(move || {
            let lane = *Lane::ALL.get(left.trailing_zeros() as usize)?;
            left &= left - 1;
            Some(lane)
        })
    }
}

impl FromIterator<Lane> for LaneSet {
    fn from_iter<I: IntoIterator<Item = Lane>>(lanes: I) -> Self {
        Self(lanes.into_iter().fold(0, |set, lane| set | 1 << lane as u8))
    }
}
