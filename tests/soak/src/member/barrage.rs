//! Conversations that keep links busy, so that a cut finds operations in flight. Each keeps to one iface, so that a
//! wait is the stall of one endpoint.

use uct::{AtomicOp, Rkey};

use super::conversation::{Conversation, Result};

/// A region is a counter, and then so few bytes that most puts overwrite an earlier one.
const COUNTER: usize = size_of::<u64>();
const REGION: usize = 64 << 10;
/// Long enough to be spread over the links.
const LONGEST_STEP: usize = 32 << 10;
const STEPS: usize = 40;

pub(super) async fn tagged(mut talk: Conversation) -> Result<u64> {
    for _ in 0..2 {
        let len = talk.rng.usize(32 << 10..384 << 10);
        let bytes = talk.draw_exactly(len);
        talk.tagged_message(bytes).await?;
    }
    Ok(talk.checked)
}

/// The leader mixes messages with operations on a region of the follower's.
pub(super) async fn plain(mut talk: Conversation) -> Result<u64> {
    let (model, shared) = (talk.draw_exactly(REGION), talk.rng.bool());
    if talk.leads {
        let rkey = talk.borrow().await?;
        Barrage { talk: &mut talk, rkey: Some(rkey), model }.fire().await?;
        talk.give_back(rkey).await?;
    } else {
        let region = talk.offer(&model, shared).await?;
        let due = Barrage { talk: &mut talk, rkey: None, model }.fire().await?;
        talk.compare("a region after puts and adds", &talk.take_back(region).await?, &due)?;
    }
    Ok(talk.checked)
}

struct Barrage<'a> {
    talk: &'a mut Conversation,
    /// Only the leader has it.
    rkey: Option<Rkey>,
    /// What the region holds if each operation is applied once, and in order.
    model: Vec<u8>,
}

impl Barrage<'_> {
    /// Returns what the region must hold in the end.
    async fn fire(mut self) -> Result<Vec<u8>> {
        for _ in 0..STEPS {
            let longest = if self.talk.rng.bool() { LONGEST_STEP } else { 256 };
            let len = self.talk.rng.usize(1..=longest);
            match self.talk.rng.u8(..16) {
                0..5 => self.message(len).await?,
                5..10 => self.put(len).await?,
                10..14 => self.add().await?,
                14 => self.fetch_and_add().await?,
                _ => self.get(len).await?,
            }
        }
        Ok(self.model)
    }

    async fn message(&mut self, len: usize) -> Result {
        let bytes = self.talk.draw_exactly(len);
        self.talk.message(bytes).await
    }

    async fn put(&mut self, len: usize) -> Result {
        let (at, bytes) = (self.talk.rng.usize(COUNTER..=REGION - len), self.talk.draw_exactly(len));
        let zcopy = self.talk.rng.u8(..8) == 0;
        self.model[at..][..len].copy_from_slice(&bytes);
        let Some(rkey) = self.rkey else { return Ok(()) };
        self.talk.calls.put(rkey, at as u64, &self.talk.outgoing(bytes), zcopy).await
    }

    async fn get(&mut self, len: usize) -> Result {
        let (at, zcopy) = (self.talk.rng.usize(..=REGION - len), self.talk.rng.bool());
        let Some(rkey) = self.rkey else { return Ok(()) };
        let got = self.talk.calls.get(rkey, at as u64, len, zcopy).await?;
        self.talk.compare("a get", &got, &self.model[at..][..len])
    }

    async fn add(&mut self) -> Result {
        let (value, _) = self.count();
        let Some(rkey) = self.rkey else { return Ok(()) };
        self.talk.calls.add(rkey, 0, value).await?;
        self.talk.calls.fence().await
    }

    async fn fetch_and_add(&mut self) -> Result {
        let (value, old) = self.count();
        let Some(rkey) = self.rkey else { return Ok(()) };
        let got = self.talk.calls.atomic(rkey, 0, AtomicOp::Add(value).into()).await?;
        self.talk.compare("a fetched counter", &got, &old)
    }

    /// Adds a random value to the model's counter, so that a lost add and a repeated one cannot cancel out. Returns
    /// that value and the old counter.
    fn count(&mut self) -> (u64, [u8; COUNTER]) {
        let counter = self.model.first_chunk_mut().expect("a region has a counter");
        let (value, old) = (self.talk.rng.u64(..), *counter);
        *counter = u64::from_ne_bytes(old).wrapping_add(value).to_ne_bytes();
        (value, old)
    }
}
