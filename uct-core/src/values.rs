//! Blocking calls on slices of any plain type. Each is a front on the call for bytes.

use std::ops::Range;

use zerocopy::IntoBytes;

use crate::blocking::retry;
use crate::request::{Kind, run_scope};
use crate::tag::{Envelope, Filter, Tagged};
use crate::{Buffer, Ep, Error, Iface, IfaceExt, Local, Plain, Refused, Request, Result, Rkey, Scope, Span};

/// Calls on slices of any [`Plain`] type, which return when they are done. Offsets and lengths still count bytes. Events of
/// other operations are left for `poll`.
///
/// ```
/// use uct_core::tag::{Filter, Tagged};
/// use uct_core::{Iface, IfaceExt, Loopback, Rights, Settings, SharedVec, Transport};
///
/// let mut tagged = Tagged::from(Loopback::open(None, &Settings::default())?);
/// let ep = tagged.connect(&tagged.address().to_vec())?;
/// tagged.send_values(ep, 7, &[0.5_f64, 1.5])?;
/// assert_eq!(tagged.recv_vec_of::<f64>(Filter::tag(7))?.1, [0.5, 1.5]);
///
/// let table = SharedVec::new(vec![10_u32, 11, 12, 13], Rights::Read);
/// let rkey = tagged.import_blocking(ep, &table.key(), |_, _| {})?;
/// let mut picked = [0_u32; 3];
/// tagged.get_list(rkey, &[12..16, 0..8], &mut picked)?;
/// assert_eq!(picked, [13, 10, 11]);
/// # Ok::<(), uct_core::AnyError>(())
/// ```
///
/// # Errors
/// Each gives those of the call that it names.
#[expect(clippy::missing_errors_doc, reason = "the errors stand once, above")]
impl<I: Iface> Tagged<I> {
    /// As [`send_blocking`](Self::send_blocking).
    #[inline(always)]
    pub fn send_values<T: Plain>(&mut self, ep: Ep, tag: u64, values: &[T]) -> Result<()> {
        self.send_blocking(ep, tag, values.as_bytes())
    }

    /// As [`recv_blocking`](Self::recv_blocking).
    #[inline(always)]
    pub fn recv_values<T: Plain>(&mut self, filter: Filter, sink: &mut [T]) -> Result<Envelope> {
        self.recv_blocking(filter, sink.as_mut_bytes())
    }

    /// As [`recv_vec`](Self::recv_vec). A message that ends inside a value gives [`Error::PartialValue`], and stays.
    pub fn recv_vec_of<T: Plain>(&mut self, filter: Filter) -> Result<(Envelope, Vec<T>)> {
        let done = self.post_recv_alloc_of::<T>(filter)?.wait(self);
        Ok((done.result?, done.memory.into_values()?))
    }

    /// As [`post_recv_alloc`](Self::post_recv_alloc), for memory that becomes [values](Local::into_values) without a copy.
    pub fn post_recv_alloc_of<T: Plain>(&mut self, filter: Filter) -> Result<Request<Local, Envelope>> {
        let core = &mut self.engine().core;
        let (found, empty) = (core.prepare_receive(&filter)?, Buffer::from_values(Vec::<T>::new()));
        Ok(Request::owning(
            core.post_receive(Kind::Allocate, filter, found, |entry| entry.iov = empty.into()),
        ))
    }

    /// As [`put_blocking`](IfaceExt::put_blocking).
    pub fn put_values<T: Plain>(&mut self, rkey: Rkey, offset: u64, values: &[T]) -> Result<()> {
        self.transfer(|scope| scope.source(values.as_bytes()), |this, span| this.post_put(rkey, offset, span))
    }

    /// As [`get_blocking`](IfaceExt::get_blocking).
    pub fn get_values<T: Plain>(&mut self, rkey: Rkey, offset: u64, sink: &mut [T]) -> Result<()> {
        self.transfer(|scope| scope.sink(sink.as_mut_bytes()), |this, span| this.post_get(rkey, offset, span))
    }

    /// As [`post_put_list`](IfaceExt::post_put_list).
    pub fn put_list<T: Plain>(&mut self, rkey: Rkey, ranges: &[Range<u64>], values: &[T]) -> Result<()> {
        self.transfer(
            |scope| scope.source(values.as_bytes()),
            |this, span| this.post_put_list(rkey, ranges, span),
        )
    }

    /// As [`post_get_list`](IfaceExt::post_get_list).
    pub fn get_list<T: Plain>(&mut self, rkey: Rkey, ranges: &[Range<u64>], sink: &mut [T]) -> Result<()> {
        self.transfer(
            |scope| scope.sink(sink.as_mut_bytes()),
            |this, span| this.post_get_list(rkey, ranges, span),
        )
    }

    fn transfer<'env>(
        &mut self,
        lend: impl FnOnce(&Scope<'env>) -> Span,
        mut post: impl FnMut(&mut Self, Span) -> Result<Request<Local>, Refused>,
    ) -> Result<()> {
        let body = |this: &mut Self, scope: &Scope<'env>| {
            let span = lend(scope);
            retry(this, |this| Ok::<_, Error>(post(this, span.clone())?))?.wait(this).result
        };
        run_scope(self, body, None)
    }
}
