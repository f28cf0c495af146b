//! Ties an address to a key, although a short one has no room for that.
//!
//! The id of an iface is a hash of its public key, and its secret is a hash of that key and a salt. So whoever has the address can
//! check the key. The salt travels masked by the secret, so a peer that has only been called learns nothing that lets it call back.

use std::fmt;

use super::{BETWEEN_IFACES, builder, hash};
use crate::{Error, Result};

/// Who an iface is, and the secret that lets a caller in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Identity {
    pub(crate) iface: u64,
    pub(crate) secret: [u8; 16],
}

/// What only the iface itself knows.
pub(crate) struct Keys {
    pub(super) private: Vec<u8>,
    pub(crate) masked_salt: [u8; 16],
}

/// What a peer has shown of itself in a handshake.
#[derive(Clone, Copy)]
pub(crate) struct Proof {
    pub(super) public: [u8; 32],
    pub(super) masked_salt: [u8; 16],
}

impl Keys {
    pub(crate) fn generate() -> Result<(Self, Identity)> {
        let pair = builder(BETWEEN_IFACES).generate_keypair();
        let pair = pair.map_err(|_| Error::os("getrandom", rustix::io::Errno::IO))?;
        let salt = ucs::os::random();
        let identity = Identity { iface: id_of(&pair.public), secret: secret_of(&pair.public, salt) };
        Ok((Self { private: pair.private, masked_salt: identity.mask(salt) }, identity))
    }
}

impl Identity {
    /// Compares in constant time.
    pub(crate) fn has_secret(self, secret: [u8; 16]) -> bool {
        std::hint::black_box(u128::from_ne_bytes(self.secret) ^ u128::from_ne_bytes(secret)) == 0
    }

    pub(crate) fn is_proved_by(self, proof: &Proof) -> bool {
        self.iface == proof.iface() && self.has_secret(secret_of(&proof.public, self.mask(proof.masked_salt)))
    }

    /// It is its own inverse.
    fn mask(self, salt: [u8; 16]) -> [u8; 16] {
        let mask = hash("mask", &[&self.secret]);
        std::array::from_fn(|index| salt[index] ^ mask[index])
    }
}

impl Proof {
    pub(crate) fn iface(&self) -> u64 {
        id_of(&self.public)
    }
}

/// Zero stands for none.
fn id_of(public: &[u8]) -> u64 {
    u64::from_le_bytes(hash("id", &[public]).as_chunks().0[0]).max(1)
}

fn secret_of(public: &[u8], salt: [u8; 16]) -> [u8; 16] {
    hash("secret", &[public, &salt]).as_chunks().0[0]
}

impl fmt::Debug for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Identity({:016x})", self.iface)
    }
}
