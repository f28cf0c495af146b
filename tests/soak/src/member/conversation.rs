//! The traffic. A leader and a follower draw the same random numbers, so each knows every byte that is due: one that
//! is lost, repeated, reordered or changed fails the comparison.

use fastrand::Rng;
use uct::{AtomicOp, Region, Rights, Rkey, Tx};

use super::Failure;
use super::calls::Calls;

pub(super) type Result<T = ()> = std::result::Result<T, Failure>;

const TOPICS: usize = 2;
const LONGEST: usize = 1 << 20;

pub(super) struct Conversation {
    pub(super) calls: Calls,
    pub(super) rng: Rng,
    pub(super) leads: bool,
    /// Whether this side spoils a byte of what it sends.
    pub(super) lies: bool,
    /// The bytes that this side has compared.
    pub(super) checked: u64,
}

impl Conversation {
    pub(super) async fn hold(mut self) -> Result<u64> {
        for _ in 0..TOPICS {
            match self.rng.u8(..4) {
                0 => self.messages().await?,
                1 => self.tagged_messages().await?,
                2 => self.get_and_put().await?,
                _ => self.atomics().await?,
            }
        }
        Ok(self.checked)
    }

    async fn messages(&mut self) -> Result {
        for _ in 0..1 << self.rng.u8(..6) {
            let bytes = self.draw_bytes(self.max_message());
            self.message(bytes).await?;
        }
        Ok(())
    }

    pub(super) async fn message(&mut self, bytes: Vec<u8>) -> Result {
        let way = self.rng.u8(..);
        if self.leads {
            return self.calls.send(self.leads.into(), &self.outgoing(bytes), way).await;
        }
        self.compare("a message", &self.hear().await?, &bytes)
    }

    async fn tagged_messages(&mut self) -> Result {
        for _ in 0..self.rng.u8(1..=4) {
            let bytes = self.draw_bytes(LONGEST);
            self.tagged_message(bytes).await?;
        }
        Ok(())
    }

    pub(super) async fn tagged_message(&mut self, bytes: Vec<u8>) -> Result {
        let (tag, sync) = (self.rng.u64(..), self.rng.u8(..4) == 0);
        if self.leads {
            return self.calls.send_tagged(tag, &self.outgoing(bytes), sync).await;
        }
        let got = self.calls.receive_tagged(tag, bytes.len() + 1).await?;
        self.compare("a tagged message", &got, &bytes)
    }

    /// The leader reads a new region of the follower's, and overwrites a part.
    async fn get_and_put(&mut self) -> Result {
        let mut contents = self.draw_bytes(LONGEST);
        contents.push(self.rng.u8(..));
        let at = self.rng.usize(..contents.len());
        let patch = self.draw_exactly((contents.len() - at).div_ceil(2));
        let (shared, zcopy) = (self.rng.bool(), self.rng.bool() || contents.len() > self.max_message());
        if self.leads {
            let rkey = self.borrow().await?;
            self.compare("a get", &self.calls.get(rkey, 0, contents.len(), zcopy).await?, &contents)?;
            self.calls.put(rkey, at as u64, &self.outgoing(patch), zcopy).await?;
            return self.give_back(rkey).await;
        }
        let after = self.lend(&contents, shared).await?;
        contents[at..][..patch.len()].copy_from_slice(&patch);
        self.compare("a region after a put", &after, &contents)
    }

    /// The leader changes a word of the follower's. Both do the same to a copy of their own.
    async fn atomics(&mut self) -> Result {
        let (contents, shared, wide) = (self.draw_exactly(8), self.rng.bool(), self.rng.bool());
        let copy = Region::new(contents.clone(), Rights::None);
        let mut steps = Vec::new();
        for _ in 0..self.rng.u8(1..=4) {
            let (kind, value) = (self.rng.usize(..3), self.rng.u64(..));
            let op = if wide {
                [AtomicOp::Add, AtomicOp::Xor, AtomicOp::Swap][kind](value).into()
            } else {
                [AtomicOp::Add, AtomicOp::And, AtomicOp::Or][kind](value as u32).into()
            };
            steps.push((op, copy.atomic(0, op)?));
        }
        if !self.leads {
            let after = self.lend(&contents, shared).await?;
            return self.compare("a word after atomics", &after, &read(&copy)?);
        }
        let rkey = self.borrow().await?;
        for (op, old) in steps {
            self.compare("a fetched word", &self.calls.atomic(rkey, 0, op).await?, &old.to_ne_bytes())?;
        }
        self.give_back(rkey).await
    }

    /// Returns what the leader has made of `contents`.
    async fn lend(&self, contents: &[u8], shared: bool) -> Result<Vec<u8>> {
        self.take_back(self.offer(contents, shared).await?).await
    }

    /// Offers `contents` in the domain's memory or in private memory.
    pub(super) async fn offer(&self, contents: &[u8], shared: bool) -> Result<Region> {
        let domain = self.calls.desk.borrow().plain.domain().clone();
        let region = if shared {
            domain.region(contents.len(), Rights::ReadWrite)?
        } else {
            let region = Region::new(vec![0; contents.len()], Rights::ReadWrite);
            domain.register(&region)?;
            region
        };
        region.write(0, contents)?;
        self.say(&region.key()).await?;
        Ok(region)
    }

    pub(super) async fn take_back(&self, region: Region) -> Result<Vec<u8>> {
        self.hear().await?;
        read(&region)
    }

    pub(super) async fn borrow(&self) -> Result<Rkey> {
        self.calls.import(&self.hear().await?).await
    }

    pub(super) async fn give_back(&self, rkey: Rkey) -> Result {
        self.say(&[]).await?;
        self.calls.release(rkey).await
    }

    /// A message's id tells whether its sender leads, which keeps the two conversations of a pair apart.
    async fn say(&self, bytes: &[u8]) -> Result {
        self.calls.send(self.leads.into(), bytes, 0).await
    }

    async fn hear(&self) -> Result<Vec<u8>> {
        self.calls.receive((!self.leads).into()).await
    }

    fn max_message(&self) -> usize {
        self.calls.desk.borrow().plain.attributes().max_message
    }

    /// Most are short, so that a round stays cheap.
    fn draw_bytes(&mut self, limit: usize) -> Vec<u8> {
        let bits = if self.rng.u8(..16) == 0 { self.rng.u8(14..=20) } else { self.rng.u8(..14) };
        let len = self.rng.usize(..=1 << bits);
        self.draw_exactly(len.min(limit))
    }

    pub(super) fn draw_exactly(&mut self, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        self.rng.fill(&mut bytes);
        bytes
    }

    pub(super) fn outgoing(&self, mut bytes: Vec<u8>) -> Vec<u8> {
        if let Some(last) = bytes.last_mut().filter(|_| self.lies) {
            *last ^= 1;
        }
        bytes
    }

    pub(super) fn compare(&mut self, what: &str, got: &[u8], due: &[u8]) -> Result {
        self.checked += due.len() as u64;
        if got == due {
            return Ok(());
        }
        let at = got.iter().zip(due).take_while(|(got, due)| got == due).count();
        Err(Failure::Fault(format!(
            "a wrong byte at {at} in {what} of {} bytes ({} due)",
            got.len(),
            due.len()
        )))
    }
}

fn read(region: &Region) -> Result<Vec<u8>> {
    let mut bytes = vec![0; region.len()];
    region.read(0, &mut bytes)?;
    Ok(bytes)
}
