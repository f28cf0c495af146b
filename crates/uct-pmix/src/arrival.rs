//! Waits until every rank has come to a barrier, so that none waits long inside a fence.
//!
//! Slurm fails a fence after `PMIxTimeout`, whatever its options say. Entering it again can hang, as each host drops
//! the others' contributions at a time of its own. So ranks first report up a tree, and are released down it. Each
//! signal is a new key, because PMIx goes on giving the first value of another host's key.

use std::ffi::{CStr, CString};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use crate::client::Client;

const CHILDREN: u32 = 8;
const LONGEST_PAUSE: Duration = Duration::from_millis(200);

/// Returns once all `size` ranks have called it with this `barrier`, or fails once it `is_cancelled`.
///
/// A fence must follow, since the keys of a host go with its last rank.
pub(crate) fn wait_for_all(
    client: &Client,
    size: u32,
    barrier: u64,
    is_cancelled: &AtomicBool,
) -> Result<(), String> {
    let key = |name| CString::new(format!("uct-{name}.{barrier}")).expect("it has no NUL");
    let (arrived, released, rank) = (key("in"), key("out"), client.rank());
    let first_child = rank.saturating_mul(CHILDREN).saturating_add(1);
    for child in first_child..first_child.saturating_add(CHILDREN).min(size) {
        wait_for(client, child, &arrived, is_cancelled)?;
    }
    if rank > 0 {
        client.put(&arrived, &[1])?;
        wait_for(client, (rank - 1) / CHILDREN, &released, is_cancelled)?;
    }
    if first_child < size { client.put(&released, &[1]) } else { Ok(()) }
}

fn wait_for(client: &Client, rank: u32, key: &CStr, is_cancelled: &AtomicBool) -> Result<(), String> {
    let start = Instant::now();
    while !client.poll(rank, key)? {
        if is_cancelled.load(Relaxed) {
            return Err("it was cancelled".to_owned());
        }
        thread::sleep((start.elapsed() / 4).min(LONGEST_PAUSE));
    }
    Ok(())
}
