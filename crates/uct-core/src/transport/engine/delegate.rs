//! Gives an engine a name of its own.

/// Declares `struct Name(Engine<Driver>)` and implements [`Tx`](crate::Tx), [`Iface`](crate::Iface) and
/// `AsFd` for it. See [`transport`](crate::transport).
#[macro_export]
macro_rules! engine_iface {
    ($(#[$meta:meta])* $vis:vis struct $name:ident($driver:ty);) => {
        $(#[$meta])*
        #[derive(Debug)]
        $vis struct $name($crate::transport::Engine<$driver>);

        const _: () = {
            use ::std::os::fd::{AsFd, BorrowedFd};
            use $crate::transport::{Driver, Sender};
            use $crate::{
                Atomic, Attributes, Domain, Ep, Event, Iface, Local, Packer, Payload, Posted, Refused, Result,
                Rkey, Status, Token, Tx,
            };

            impl Tx for $name {
                #[inline]
                fn attributes(&self) -> &Attributes {
                    self.0.attributes()
                }

                fn domain(&self) -> &::std::sync::Arc<dyn Domain> {
                    self.0.domain()
                }

                $crate::engine_iface! { @to_sender
                    am_bcopy(ep: Ep, id: u8, max_len: usize, pack: impl FnOnce(&mut Packer<'_>)) -> Result<()>;
                    am_zcopy(ep: Ep, id: u8, header: &[u8], body: Local, token: Token) -> Result<Posted, Refused>;
                    import(ep: Ep, key: &[u8]) -> Result<Rkey>;
                    release(rkey: Rkey) -> Result<()>;
                    direct_pointer(rkey: Rkey) -> Result<Option<::std::ptr::NonNull<[u8]>>>;
                    put_short(rkey: Rkey, offset: u64, bytes: &[u8]) -> Result<()>;
                    put_bcopy(rkey: Rkey, offset: u64, max_len: usize, pack: impl FnOnce(&mut Packer<'_>))
                        -> Result<()>;
                    put_zcopy(rkey: Rkey, offset: u64, source: Local, token: Token) -> Result<Posted, Refused>;
                    get_short(rkey: Rkey, offset: u64, sink: &mut [u8], token: Token) -> Result<Status>;
                    get_bcopy(rkey: Rkey, offset: u64, len: usize, token: Token, unpack: impl FnOnce(Payload<'_>))
                        -> Result<Status>;
                    get_zcopy(rkey: Rkey, offset: u64, sink: Local, token: Token) -> Result<Posted, Refused>;
                    atomic(rkey: Rkey, offset: u64, op: impl Into<Atomic>) -> Result<()>;
                    atomic_fetch(rkey: Rkey, offset: u64, op: impl Into<Atomic>, token: Token)
                        -> Result<Option<u64>>;
                    flush(ep: Ep, token: Token) -> Result<Status>;
                    flush_all(token: Token) -> Result<Status>;
                    fence(ep: Ep) -> Result<()>;
                    fence_all() -> Result<()>;
                    pause(ep: Ep) -> Result<()>;
                    resume(ep: Ep) -> Result<()>;
                    close(ep: Ep) -> Result<()>;
                    abort(ep: Ep) -> Result<()>;
                }
            }

            impl Iface for $name {
                type Sender<'a> = Sender<'a, <$driver as Driver>::Link>;

                fn address(&self) -> &[u8] {
                    self.0.address()
                }

                fn connect(&mut self, address: &[u8]) -> Result<Ep> {
                    self.0.connect(address)
                }

                fn is_connected(&self, ep: Ep) -> Result<bool> {
                    self.0.is_connected(ep)
                }

                #[inline]
                fn progress(&mut self, on: impl FnMut(&mut Self::Sender<'_>, Event<'_>)) -> usize {
                    self.0.progress(on)
                }

                #[inline]
                fn batch<R>(&mut self, send: impl FnOnce(&mut Self::Sender<'_>) -> R) -> R {
                    self.0.batch(send)
                }

                fn arm(&mut self) -> bool {
                    self.0.arm()
                }
            }

            impl AsFd for $name {
                fn as_fd(&self) -> BorrowedFd<'_> {
                    self.0.fd()
                }
            }
        };
    };
    (@to_sender $($call:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {$(
        #[inline(always)]
        fn $call(&mut self, $($argument: $type),*) -> $result {
            self.0.sender().$call($($argument),*)
        }
    )*};
}
