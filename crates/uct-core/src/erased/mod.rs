//! Ifaces and senders behind a `dyn`, for `uct::AnyIface` and the conformance suite.

/// Hands `$define` the calls of `Tx` that have no type parameter, and so pass through a `dyn` unchanged.
///
/// Those with a default body are here too, since a transport may have a better one.
#[doc(hidden)]
#[macro_export]
macro_rules! plain_calls {
    ($define:ident) => {
        $define! {
            fn am_short(ep: Ep, id: u8, payload: &[u8]) -> Result<()>;
            fn am_iov(ep: Ep, id: u8, parts: &[&[u8]]) -> Result<()>;
            fn am_zcopy(ep: Ep, id: u8, header: &[u8], body: Local, token: Token) -> Result<Posted, Refused>;
            fn import(ep: Ep, key: &[u8]) -> Result<Rkey>;
            fn release(rkey: Rkey) -> Result<()>;
            fn direct_pointer(rkey: Rkey) -> Result<Option<std::ptr::NonNull<[u8]>>>;
            fn put_short(rkey: Rkey, offset: u64, bytes: &[u8]) -> Result<()>;
            fn put_zcopy(rkey: Rkey, offset: u64, source: Local, token: Token) -> Result<Posted, Refused>;
            fn get_short(rkey: Rkey, offset: u64, sink: &mut [u8], token: Token) -> Result<Status>;
            fn get_zcopy(rkey: Rkey, offset: u64, sink: Local, token: Token) -> Result<Posted, Refused>;
            fn flush(ep: Ep, token: Token) -> Result<Status>;
            fn flush_all(token: Token) -> Result<Status>;
            fn fence(ep: Ep) -> Result<()>;
            fn fence_all() -> Result<()>;
            fn pause(ep: Ep) -> Result<()>;
            fn resume(ep: Ep) -> Result<()>;
            fn close(ep: Ep) -> Result<()>;
            fn abort(ep: Ep) -> Result<()>;
        }
    };
}

mod boxed;
mod sender;
mod traits;

pub use boxed::Erased;
pub use sender::AnySender;
pub use traits::{DynIface, DynTx};
