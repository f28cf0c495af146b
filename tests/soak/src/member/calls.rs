//! The library's calls towards one peer, as futures. They wait for events and never retry blindly, so a lost event
//! is a hang.

use std::cell::RefCell;
use std::future::poll_fn;
use std::rc::Rc;
use std::task::Poll;
use std::time::Instant;

use uct::{Atomic, AtomicOp, Buffer, Ep, Error, Posted, Rkey, Status, Token, Tx};
use uct_tag::{Filter, Receipt};

use super::Failure;
use super::desk::{Desk, Outcome, bytes_of, received};

#[derive(Clone)]
pub(super) struct Calls {
    pub(super) desk: Rc<RefCell<Desk>>,
    pub(super) plain: Ep,
    pub(super) tagged: Ep,
}

fn outcome_of(posted: Posted) -> Option<Outcome> {
    match posted {
        Posted::Done(local) => Some(Ok(bytes_of(local))),
        Posted::Pending => None,
    }
}

fn buffer(bytes: &[u8]) -> Buffer {
    bytes.to_vec().into()
}

impl Calls {
    async fn until<T>(&self, mut ready: impl FnMut(&mut Desk) -> Option<T>) -> T {
        let start = Instant::now();
        let found = poll_fn(|_| ready(&mut self.desk.borrow_mut()).map_or(Poll::Pending, Poll::Ready)).await;
        let stall = &mut self.desk.borrow_mut().stall;
        *stall = start.elapsed().max(*stall);
        found
    }

    /// Makes `call`, and again after each wake-up of `ep` for as long as it would block.
    async fn post<T>(&self, ep: Ep, mut call: impl FnMut(&mut Desk) -> uct::Result<T>) -> Result<T, Failure> {
        let mut refused_at = None;
        let attempt = |desk: &mut Desk| {
            let line = desk.line(ep);
            if refused_at.replace(line.wakes) == Some(line.wakes) {
                return line.end.map(Err);
            }
            Some(call(desk)).filter(|result| !matches!(result, Err(Error::WouldBlock)))
        };
        Ok(self.until(attempt).await?)
    }

    /// Posts an operation, which gives its outcome if it is done at once, and waits for its end.
    async fn complete(
        &self,
        ep: Ep,
        mut call: impl FnMut(&mut Desk, Token) -> uct::Result<Option<Outcome>>,
    ) -> Outcome {
        self.desk.borrow_mut().last_token += 1;
        let token = self.desk.borrow().last_token;
        match self.post(ep, |desk| call(desk, token)).await? {
            Some(outcome) => outcome,
            None => self.until(|desk| desk.outcomes.remove(&token)).await,
        }
    }

    /// `way` is any number, and chooses among the calls.
    pub(super) async fn send(&self, id: u8, bytes: &[u8], way: u8) -> Result<(), Failure> {
        let (ep, (head, body)) = (self.plain, bytes.split_at(bytes.len().min(8)));
        match way % 4 {
            0 => self.post(ep, |it| it.plain.am_short(ep, id, bytes)).await,
            1 => self.post(ep, |it| it.plain.am_iov(ep, id, &[head, body])).await,
            2 => self.post(ep, |it| it.plain.am_bcopy(ep, id, bytes.len(), |to| to.push(bytes))).await,
            _ => {
                let call = |it: &mut Desk, token| {
                    Ok(outcome_of(it.plain.am_zcopy(ep, id, head, buffer(body).into(), token)?))
                };
                self.complete(ep, call).await.map(drop)
            }
        }
    }

    pub(super) async fn receive(&self, id: u8) -> Outcome {
        let next = |desk: &mut Desk| {
            let line = desk.line(self.plain);
            line.messages[id as usize].pop_front().map(Ok).or(line.end.map(Err))
        };
        Ok(self.until(next).await?)
    }

    pub(super) async fn import(&self, key: &[u8]) -> Result<Rkey, Failure> {
        self.post(self.plain, |it| it.plain.import(self.plain, key)).await
    }

    pub(super) async fn release(&self, rkey: Rkey) -> Result<(), Failure> {
        self.post(self.plain, |it| it.plain.release(rkey)).await
    }

    /// When it returns, no message that follows can overtake the bytes.
    pub(super) async fn put(&self, rkey: Rkey, at: u64, bytes: &[u8], zcopy: bool) -> Result<(), Failure> {
        let ep = self.plain;
        if zcopy {
            let call = |it: &mut Desk, token| {
                Ok(outcome_of(it.plain.put_zcopy(rkey, at, buffer(bytes).into(), token)?))
            };
            return self.complete(ep, call).await.map(drop);
        }
        self.post(ep, |it| it.plain.put_short(rkey, at, bytes)).await?;
        if bytes.len().is_multiple_of(2) {
            return self.fence().await;
        }
        let flush =
            |it: &mut Desk, token| Ok((it.plain.flush(ep, token)? == Status::Done).then(|| Ok(vec![])));
        self.complete(ep, flush).await.map(drop)
    }

    pub(super) async fn fence(&self) -> Result<(), Failure> {
        self.post(self.plain, |it| it.plain.fence(self.plain)).await
    }

    /// It waits for no answer.
    pub(super) async fn add(&self, rkey: Rkey, at: u64, value: u64) -> Result<(), Failure> {
        self.post(self.plain, |it| it.plain.atomic(rkey, at, AtomicOp::Add(value))).await
    }

    pub(super) async fn get(&self, rkey: Rkey, at: u64, len: usize, zcopy: bool) -> Outcome {
        let call = |it: &mut Desk, token| {
            let mut sink = vec![0; len];
            if zcopy {
                return Ok(outcome_of(it.plain.get_zcopy(rkey, at, Buffer::from(sink).into(), token)?));
            }
            Ok((it.plain.get_short(rkey, at, &mut sink, token)? == Status::Done).then_some(Ok(sink)))
        };
        self.complete(self.plain, call).await
    }

    /// Gives the old value as the bytes of a `u64`.
    pub(super) async fn atomic(&self, rkey: Rkey, at: u64, op: Atomic) -> Outcome {
        let call = |it: &mut Desk, token| {
            Ok(it.plain.atomic_fetch(rkey, at, op, token)?.map(|old| Ok(old.to_ne_bytes().to_vec())))
        };
        self.complete(self.plain, call).await
    }

    pub(super) async fn send_tagged(&self, tag: u64, bytes: &[u8], sync: bool) -> Result<(), Failure> {
        let ep = self.tagged;
        let call = |it: &mut Desk, token| {
            let send = if sync { uct_tag::Tagged::send_sync } else { uct_tag::Tagged::send };
            Ok(outcome_of(send(&mut it.tagged, ep, tag, buffer(bytes), token)?))
        };
        self.complete(ep, call).await.map(drop)
    }

    pub(super) async fn receive_tagged(&self, tag: u64, room: usize) -> Outcome {
        let filter = Filter::tag(tag).from(self.tagged);
        let call = |it: &mut Desk, token| match it.tagged.recv(filter, Buffer::from(vec![0; room]), token)? {
            Receipt::Done(done) => Ok(Some(received(done))),
            _ => Ok(None),
        };
        self.complete(self.tagged, call).await
    }
}
