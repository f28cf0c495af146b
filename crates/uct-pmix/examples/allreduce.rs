//! A ring all-reduce: every rank starts with a vector of `f32`, and ends with the sum of them all.
//!
//! ```sh
//! cargo build -p uct-pmix --example allreduce
//! mpirun -n 8 target/debug/examples/allreduce [LENGTH]
//! ```

use std::error::Error;
use std::process::ExitCode;
use std::time::Duration;

use uct::{AnyIface, Ep, Iface, Tx};
use uct_pmix::{Job, Peers};
use uct_tag::{Event, Filter, Receipt, Tagged};
use zerocopy::IntoBytes;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const MAX_LENGTH: usize = 1 << 28;
/// Inputs are whole numbers below this, so sums are exact in any order for up to 100,000 ranks.
const PERIOD: usize = 251;

struct Ring {
    tagged: Tagged<AnyIface>,
    rank: usize,
    size: usize,
    previous: Ep,
    next: Ep,
}

impl Ring {
    /// Each rank sends and receives about twice the vector, however many ranks there are.
    fn allreduce(&mut self, vector: &mut [f32]) -> Result<()> {
        let (len, size) = (vector.len(), self.size);
        let chunk = |number: usize| len * (number % size) / size..len * (number % size + 1) / size;
        let mut scratch = vec![0.0; len.div_ceil(size)];
        // A chunk goes round once to gather its sum, and once more to hand that out.
        for step in 0..2 * (size - 1) {
            let number = self.rank + 2 * size - step;
            let (outgoing, incoming) = (chunk(number), chunk(number - 1));
            let arrived = &mut scratch[..incoming.len()];
            self.shift(step as u64, &vector[outgoing], arrived)?;
            if step < size - 1 {
                vector[incoming].iter_mut().zip(arrived).for_each(|(sum, term)| *sum += *term);
            } else {
                vector[incoming].copy_from_slice(arrived);
            }
        }
        Ok(())
    }

    /// Sends to the next rank while it receives from the previous one.
    fn shift(&mut self, tag: u64, source: &[f32], sink: &mut [f32]) -> Result<()> {
        let expected = size_of_val(sink);
        let envelope = self.tagged.scope(|tagged, scope| {
            // A long send waits for its receive, so with the send first all ranks would wait for each other.
            let receipt =
                tagged.recv(Filter::tag(tag).from(self.previous), scope.sink(sink.as_mut_bytes()), 0)?;
            tagged.send_blocking(self.next, tag, source.as_bytes())?;
            if let Receipt::Done(received) = receipt {
                return received.result;
            }
            loop {
                match tagged.poll() {
                    Some(Event::Received(received)) => return received.result,
                    Some(_) => {}
                    // Sleeping leaves the CPU to a rank that has work.
                    None => _ = tagged.wait(None)?,
                }
            }
        })?;
        if envelope.len != expected {
            return Err(format!("a chunk has {} bytes, not {expected}", envelope.len).into());
        }
        Ok(())
    }
}

fn input(rank: usize, index: usize) -> usize {
    (rank + index) % PERIOD
}

fn check(vector: &[f32], size: usize) -> Result<()> {
    let sum = |index| (0..size).map(|rank| input(rank, index)).sum::<usize>() as f32;
    let sums: Vec<_> = (0..PERIOD).map(sum).collect();
    match vector.iter().zip(sums.iter().cycle()).enumerate().find(|(_, (got, right))| got != right) {
        Some((index, (got, right))) => Err(format!("sum {index} is {got}, not {right}").into()),
        None => Ok(()),
    }
}

fn run() -> Result<()> {
    let len = std::env::args_os().nth(1).map_or(Some(1_000_000), |word| word.to_str()?.parse().ok());
    let len =
        len.filter(|&len| len <= MAX_LENGTH).ok_or(format!("the length is a number up to {MAX_LENGTH}"))?;

    let job = Job::join()?;
    let mut tagged = uct_tag::open("auto")?;
    let mut peers = Peers::exchange(&job, "ring", tagged.iface().address())?;
    let (rank, size) = (job.rank(), job.size());
    let previous = peers.ep(rank.checked_sub(1).unwrap_or(size - 1), |address| tagged.connect(address))?;
    let next = peers.ep((rank + 1) % size, |address| tagged.connect(address))?;
    let mut ring = Ring { tagged, rank: rank as usize, size: size as usize, previous, next };

    let mut vector: Vec<_> = (0..len).map(|index| input(ring.rank, index) as f32).collect();
    ring.allreduce(&mut vector)?;
    check(&vector, ring.size)?;
    let way = match size {
        1 => "alone".to_owned(),
        _ => format!("sent by {}", ring.tagged.iface().attributes_of(next).transport),
    };
    println!("rank {rank} of {size}: {len} sums are right, {way}");

    // The next rank may still need this one to progress.
    Ok(job.barrier_with(|| {
        while ring.tagged.poll().is_some() {}
        let _ = ring.tagged.wait(Some(Duration::from_millis(2)));
    })?)
}

fn main() -> ExitCode {
    let Err(why) = run() else { return ExitCode::SUCCESS };
    eprintln!("allreduce: {why}");
    ExitCode::FAILURE
}
