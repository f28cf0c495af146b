//! The exchange of greetings on one socket, in the clear or inside a Noise handshake.
//!
//! The first two messages of that handshake travel in greetings, so that a refusal can take the place of the second. The third
//! holds the caller's real greeting, which therefore only the owner of the address can read, and which is of no use on another
//! connection. The answer is sealed. The payloads of the second and the third start with their sender's masked salt.

use std::os::fd::BorrowedFd;

use zerocopy::{FromBytes, IntoBytes};

use super::greeting::{ENCRYPTED, Greeting, Partial, Unheard, Verdict, send_whole};
use crate::encryption::{Cipher, Handshake, Identity, Keys, Need, Proof};

const SALT: usize = 16;
const FIRST_LEN: usize = 48;
const THIRD_LEN: usize = 64 + SALT + size_of::<Greeting>();

pub(super) struct Exchange {
    need: Need,
    partial: Partial,
    handshake: Option<Handshake>,
    cipher: Option<Cipher>,
    /// The peer's, once the handshake is over.
    pub(super) proof: Option<Proof>,
}

/// The caller's side.
pub(super) struct Asking {
    hello: Greeting,
    pub(super) exchange: Exchange,
}

/// It stands for the greeting of a peer that could not prove itself.
fn unproved() -> Greeting {
    Greeting::anonymous(Verdict::WrongSecret as u64)
}

fn send_in_greeting(socket: BorrowedFd<'_>, message: &[u8]) {
    let mut greeting = Greeting::anonymous(Verdict::Handshake as u64);
    greeting.transports[..message.len()].copy_from_slice(message);
    greeting.send(socket);
}

impl Asking {
    pub(super) fn start(
        socket: BorrowedFd<'_>,
        mut hello: Greeting,
        callee: Identity,
        keys: &Keys,
        need: Need,
    ) -> Self {
        hello.extensions |= u64::from(need == Need::Everything) * ENCRYPTED;
        let mut asking = Self { hello, exchange: Exchange::new(need) };
        match need {
            Need::Nothing => hello.send(socket),
            _ => asking.start_handshake(socket, callee, keys),
        }
        asking
    }

    /// Without random numbers it says nothing, and the callee hangs up.
    fn start_handshake(&mut self, socket: BorrowedFd<'_>, callee: Identity, keys: &Keys) {
        self.exchange.need = self.exchange.need.max(Need::Handshake);
        self.exchange.handshake = Handshake::between_ifaces(keys, callee, true);
        let first = self.exchange.handshake.as_mut().and_then(|handshake| handshake.write(&[]));
        first.inspect(|first| send_in_greeting(socket, first));
    }

    pub(super) fn hear_answer(
        &mut self,
        socket: BorrowedFd<'_>,
        callee: Identity,
        keys: &Keys,
    ) -> Result<Greeting, Unheard> {
        let Exchange { partial, cipher, need, .. } = &mut self.exchange;
        if let Some(cipher) = cipher {
            let answer =
                cipher.open_to_vec(&partial.read(socket, Cipher::sealed_len(size_of::<Greeting>()))?);
            return Ok(answer
                .ok()
                .and_then(|bytes| Greeting::read_from_bytes(&bytes).ok())
                .unwrap_or_else(unproved));
        }
        match (partial.read_greeting(socket)?, *need) {
            (heard, Need::Nothing) if heard.says(Verdict::MustEncrypt) => {
                self.start_handshake(socket, callee, keys)
            }
            (heard, Need::Nothing) => return Ok(heard),
            (heard, _) if heard.says(Verdict::Handshake) => {
                if self.finish_handshake(socket, &heard.transports, callee, keys).is_none() {
                    return Ok(unproved());
                }
            }
            // Anybody could have said that.
            (heard, _) => return Ok(if heard.says(Verdict::Welcome) { unproved() } else { heard }),
        }
        Err(Unheard::NotYet)
    }

    fn finish_handshake(
        &mut self,
        socket: BorrowedFd<'_>,
        second: &[u8],
        callee: Identity,
        keys: &Keys,
    ) -> Option<()> {
        let mut handshake = self.exchange.handshake.take()?;
        let salt = handshake.read(second)?;
        self.exchange.proof = Some(handshake.proof(&salt).filter(|proof| callee.is_proved_by(proof))?);
        send_whole(socket, &handshake.write(&[&keys.masked_salt, self.hello.as_bytes()].concat())?);
        self.exchange.cipher = Some(handshake.finish()?);
        Some(())
    }
}

impl Exchange {
    pub(super) fn new(need: Need) -> Self {
        Self { need, partial: Partial::default(), handshake: None, cipher: None, proof: None }
    }

    pub(super) fn is_shaking_hands(&self) -> bool {
        self.handshake.is_some()
    }

    /// For the callee.
    pub(super) fn hear_hello(
        &mut self,
        socket: BorrowedFd<'_>,
        identity: Identity,
        keys: &Keys,
    ) -> Result<Greeting, Unheard> {
        if self.handshake.is_some() {
            let third = self.partial.read(socket, THIRD_LEN)?;
            return Ok(self.finish_handshake(&third).unwrap_or_else(unproved));
        }
        let heard = self.partial.read_greeting(socket)?;
        if heard.says(Verdict::Handshake) {
            let Some(mut handshake) = Handshake::between_ifaces(keys, identity, false) else {
                return Ok(unproved());
            };
            let second = handshake
                .read(&heard.transports[..FIRST_LEN])
                .and_then(|_| handshake.write(&keys.masked_salt));
            let Some(second) = second else { return Ok(unproved()) };
            send_in_greeting(socket, &second);
            self.handshake = Some(handshake);
        } else if heard.is_ours() && (self.need > Need::Nothing || heard.extensions & ENCRYPTED != 0) {
            Greeting::anonymous(Verdict::MustEncrypt as u64).send(socket);
        } else {
            return Ok(heard);
        }
        Err(Unheard::NotYet)
    }

    fn finish_handshake(&mut self, third: &[u8]) -> Option<Greeting> {
        let mut handshake = self.handshake.take()?;
        let payload = handshake.read(third)?;
        let (salt, hello) = payload.split_at_checked(SALT)?;
        let (proof, hello) = (handshake.proof(salt)?, Greeting::read_from_bytes(hello).ok()?);
        (self.proof, self.cipher) = (Some(proof), Some(handshake.finish()?));
        if hello.extensions & ENCRYPTED != 0 {
            self.need = Need::Everything;
        }
        (hello.iface == proof.iface()).then_some(hello)
    }

    /// For the callee. Returns the answer as it was sent.
    pub(super) fn answer(&self, socket: BorrowedFd<'_>, mut answer: Greeting) -> Greeting {
        match &self.cipher {
            Some(cipher) => {
                answer.extensions |= u64::from(self.need == Need::Everything) * ENCRYPTED;
                send_whole(socket, &cipher.seal_to_vec(answer.as_bytes()));
            }
            None => answer.send(socket),
        }
        answer
    }

    /// The cipher for all that follows `answer`, unless both sides do without.
    pub(super) fn cipher_after(&self, answer: &Greeting) -> Option<Cipher> {
        self.cipher.clone().filter(|_| self.need == Need::Everything || answer.extensions & ENCRYPTED != 0)
    }
}
