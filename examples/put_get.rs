//! Put, get and an atomic on another process's memory: `cargo run --example put_get`.
//!
//! The program exposes a region and starts a copy of itself, which reads a text from the region, writes it back
//! in capitals and counts its visit.

use std::env;
use std::error::Error;
use std::io::{self, Read, Write};
use std::process::{Command, Stdio};
use std::time::Duration;

use uct::{AtomicOp, Event, Iface, IfaceExt, Rights};

type Outcome = Result<(), Box<dyn Error>>;

/// Offsets in the region: a 64-bit counter, and then the text.
const VISITS_AT: usize = 0;
const TEXT_AT: usize = 8;
const TEXT: &[u8] = b"one-sided access";
const PATIENCE: Duration = Duration::from_secs(30);

fn main() -> Outcome {
    let iface = uct::open("posix")?;
    if env::args().any(|arg| arg == "--visitor") { visitor(iface) } else { owner(iface) }
}

fn owner(mut iface: impl Iface) -> Outcome {
    // A region from the iface's own domain is the fastest kind: here, shared memory that the peer maps.
    let region = iface.domain().region(TEXT_AT + TEXT.len(), Rights::ReadWrite)?;
    region.write(TEXT_AT, TEXT)?;

    // Addresses and keys are plain bytes, to be sent by any means.
    let address = iface.address();
    let invitation = [&u16::try_from(address.len())?.to_le_bytes(), address, &region.key()].concat();
    let mut visitor = Command::new(env::current_exe()?).arg("--visitor").stdin(Stdio::piped()).spawn()?;
    visitor.stdin.take().ok_or("the visitor has no pipe")?.write_all(&invitation)?;

    // The owner has no message to handle, but connecting, importing and closing need its progress.
    until_closed(&mut iface)?;
    if !visitor.wait()?.success() {
        return Err("the visitor failed".into());
    }

    let (mut visits, mut text) = ([0; 8], [0; TEXT.len()]);
    region.read(VISITS_AT, &mut visits)?;
    region.read(TEXT_AT, &mut text)?;
    let visits = u64::from_ne_bytes(visits);
    println!("owner found: {} (visits: {visits})", text.escape_ascii());
    if visits == 1 && text[..] == TEXT.to_ascii_uppercase() {
        Ok(())
    } else {
        Err("the region is wrong".into())
    }
}

fn visitor(mut iface: impl Iface) -> Outcome {
    let mut invitation = Vec::new();
    io::stdin().read_to_end(&mut invitation)?;
    let split = invitation
        .split_first_chunk()
        .and_then(|(len, rest)| rest.split_at_checked(u16::from_le_bytes(*len).into()));
    let (address, key) = split.ok_or("the invitation is truncated")?;

    // Each blocking call progresses while it waits. Its last argument gets the events of that time.
    let ep = iface.connect(address)?;
    let rkey = iface.import_blocking(ep, key, |_, _| {})?;

    let mut text = [0; TEXT.len()];
    iface.get_blocking(rkey, TEXT_AT as u64, &mut text, |_, _| {})?;
    println!("visitor got: {}", text.escape_ascii());
    iface.put_blocking(rkey, TEXT_AT as u64, &text.to_ascii_uppercase(), |_, _| {})?;
    iface.retry(|iface| iface.atomic(rkey, VISITS_AT as u64, AtomicOp::Add(1_u64)), |_, _| {})?;

    // All that was accepted before a close still arrives.
    iface.close(ep)?;
    until_closed(&mut iface)
}

/// Progresses, and sleeps in between, until the endpoint ends.
fn until_closed(iface: &mut impl Iface) -> Outcome {
    let mut end = None;
    while end.is_none() && iface.wait(Some(PATIENCE))? {
        iface.progress(|_, event| match event {
            Event::Closed(_) => end = Some(Ok(())),
            Event::Failed(_, why) => end = Some(Err(why)),
            _ => {}
        });
    }
    Ok(end.ok_or("the peer is silent")??)
}
