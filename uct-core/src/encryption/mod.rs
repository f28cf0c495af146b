//! Encryption of TCP connections, by the Noise protocol with X25519, AES-256-GCM and SHA-256.

mod cipher;
mod keys;
mod policy;

pub use cipher::Cipher;
pub(crate) use keys::{Identity, Keys, Proof};
pub(crate) use policy::Need;
pub use policy::{Encrypt, Secret};
use snow::{Builder, HandshakeState};

/// Both sides prove a static key, and that they know the callee's secret.
const BETWEEN_IFACES: &str = "Noise_XXpsk0_25519_AESGCM_SHA256";
/// Both sides prove only that they know the listener's secret.
const WITH_A_LISTENER: &str = "Noise_NNpsk0_25519_AESGCM_SHA256";
/// No message of a handshake adds more to its payload.
const MAX_HANDSHAKE_OVERHEAD: usize = 96;

/// One side of a Noise handshake.
pub(crate) struct Handshake(Box<HandshakeState>);

impl Handshake {
    pub(crate) fn between_ifaces(keys: &Keys, callee: Identity, is_caller: bool) -> Option<Self> {
        Self::start(builder(BETWEEN_IFACES).local_private_key(&keys.private).ok()?, &callee.secret, is_caller)
    }

    pub(crate) fn with_a_listener(secret: &Secret, is_caller: bool) -> Option<Self> {
        Self::start(builder(WITH_A_LISTENER), secret.0.as_bytes(), is_caller)
    }

    fn start(builder: Builder<'_>, secret: &[u8], is_caller: bool) -> Option<Self> {
        let key = hash("shared key", &[secret]);
        let builder = builder.psk(0, &key).ok()?;
        let state = if is_caller { builder.build_initiator() } else { builder.build_responder() };
        state.ok().map(|state| Self(state.into()))
    }

    /// The next message.
    pub(crate) fn write(&mut self, payload: &[u8]) -> Option<Vec<u8>> {
        let mut message = vec![0; payload.len() + MAX_HANDSHAKE_OVERHEAD];
        let len = self.0.write_message(payload, &mut message).ok()?;
        message.truncate(len);
        Some(message)
    }

    /// The payload of the peer's next message, unless that is not genuine.
    pub(crate) fn read(&mut self, message: &[u8]) -> Option<Vec<u8>> {
        let mut payload = vec![0; message.len()];
        let len = self.0.read_message(message, &mut payload).ok()?;
        payload.truncate(len);
        Some(payload)
    }

    /// The key that the peer has proved, with the salt that it has sent.
    pub(crate) fn proof(&self, masked_salt: &[u8]) -> Option<Proof> {
        let public = self.0.get_remote_static()?.try_into().ok()?;
        Some(Proof { public, masked_salt: masked_salt.try_into().ok()? })
    }

    pub(crate) fn finish(self) -> Option<Cipher> {
        self.0.into_transport_mode().ok().map(Cipher::new)
    }
}

fn builder<'a>(protocol: &str) -> Builder<'a> {
    Builder::new(protocol.parse().expect("the name is that of a protocol"))
}

/// SHA-256, kept apart for each `purpose`.
fn hash(purpose: &str, parts: &[&[u8]]) -> [u8; 32] {
    let input = [b"uct ", purpose.as_bytes(), b"\0", &parts.concat()].concat();
    ring::digest::digest(&ring::digest::SHA256, &input).as_ref().try_into().expect("that is its length")
}
