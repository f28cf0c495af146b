//! A key-value store that is read with gets and updated with atomics: `cargo run --example kv [TRANSPORT [DEVICE]]`.
//!
//! The server only owns the memory; all of the store's logic is in its clients, in `store.rs`. Several writers
//! race to insert and raise the same counters, and then a reader checks that no update was lost.

mod store;

use std::env;
use std::error::Error;
use std::io::{self, Read, Write};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use store::Store;
use uct::{AnyIface, Iface, IfaceExt, Rights, Tx};

type Outcome<T = ()> = Result<T, Box<dyn Error>>;

const WRITERS: u64 = 4;
const KEYS: u64 = 16;
const ROUNDS: u64 = 100;
/// Tells a copy of this program what it is.
const ROLE: &str = "KV_ROLE";

fn main() -> Outcome {
    let mut args = env::args().skip(1);
    let (transport, device) = (args.next().unwrap_or("auto".into()), args.next());
    // Unless a device is named, no other host can reach these two.
    let device = device.as_deref().or(match transport.as_str() {
        "auto" => Some("memory"),
        "tcp" => Some("lo"),
        _ => None,
    });
    let iface = uct::open_with(&transport, device, &uct::settings_from_env()?)?;
    match env::var(ROLE).as_deref() {
        Ok("writer") => write(join(iface)?),
        Ok("reader") => check(join(iface)?),
        _ => serve(iface),
    }
}

fn serve(mut iface: AnyIface) -> Outcome {
    let region = iface.domain().region(store::LEN, Rights::ReadWrite)?;
    let address = iface.address();
    let invitation = [&u16::try_from(address.len())?.to_le_bytes(), address, &region.key()].concat();

    for (role, count) in [("writer", WRITERS), ("reader", 1)] {
        let mut clients = (0..count).map(|_| start(role, &invitation)).collect::<Outcome<Vec<_>>>()?;
        while let Some(client) = clients.last_mut() {
            // On shared memory this only lets clients in. On `tcp` it also serves their operations.
            iface.wait(Some(Duration::from_millis(10)))?;
            iface.progress(|_, _| {});
            match client.try_wait()? {
                Some(status) if status.success() => drop(clients.pop()),
                Some(status) => return Err(format!("a {role} ended with {status}").into()),
                None => {}
            }
        }
    }
    Ok(())
}

/// The invitation holds secrets, so it goes through a pipe.
fn start(role: &str, invitation: &[u8]) -> Outcome<Child> {
    let mut command = Command::new(env::current_exe()?);
    let mut client = command.args(env::args().skip(1)).env(ROLE, role).stdin(Stdio::piped()).spawn()?;
    client.stdin.take().ok_or("the client has no pipe")?.write_all(invitation)?;
    Ok(client)
}

fn join(mut iface: AnyIface) -> Outcome<Store<AnyIface>> {
    let mut invitation = Vec::new();
    io::stdin().read_to_end(&mut invitation)?;
    let split = invitation
        .split_first_chunk()
        .and_then(|(len, rest)| rest.split_at_checked(u16::from_le_bytes(*len).into()));
    let (address, key) = split.ok_or("the invitation is truncated")?;
    let ep = iface.connect(address)?;
    let rkey = iface.import_blocking(ep, key, |_, _| {})?;
    Ok(Store::new(iface, rkey))
}

fn write(mut store: Store<AnyIface>) -> Outcome {
    let raise = |old| {
        // Lets another writer in between the read and the swap, however few cores there are.
        std::thread::yield_now();
        (count(old) + 1).to_le_bytes().to_vec()
    };
    (0..ROUNDS * KEYS).try_for_each(|step| store.update(name(step % KEYS).as_bytes(), raise))
}

fn check(mut store: Store<AnyIface>) -> Outcome {
    // The last key was never written.
    for key in 0..=KEYS {
        let expected = if key < KEYS { WRITERS * ROUNDS } else { 0 };
        let found = count(store.get(name(key).as_bytes())?);
        if found != expected {
            return Err(format!("{} is {found}, not {expected}", name(key)).into());
        }
    }
    println!("{WRITERS} writers raised each of {KEYS} counters to {}", WRITERS * ROUNDS);
    Ok(())
}

fn name(key: u64) -> String {
    format!("counter {key}")
}

fn count(value: Option<Vec<u8>>) -> u64 {
    value.and_then(|bytes| bytes.try_into().ok()).map_or(0, u64::from_le_bytes)
}
