//! The program of the guide: a server adds up the numbers that its clients send.

use uct::prelude::*;

const NUMBERS: u64 = 1;
const SUM: u64 = 2;

fn main() -> Result<(), AnyError> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match &arguments[..] {
        [role, place] if role == "serve" => serve(place),
        [role, place] if role == "ask" => ask(place),
        _ => {
            eprintln!("usage: sums serve HOST:PORT, or sums ask HOST:PORT");
            std::process::exit(2)
        }
    }
}

fn serve(place: &str) -> Result<(), AnyError> {
    let mut worker = uct::tag::open("auto")?;
    println!("listening at {}", worker.listen(place)?);
    loop {
        let answered = worker.recv_vec_of::<f64>(Filter::tag(NUMBERS)).and_then(|(envelope, numbers)| {
            worker.send_values(envelope.from, SUM, &[numbers.iter().sum::<f64>()])
        });
        match answered {
            // A client that goes away harms no other.
            Err(uct::Error::PeerDied | uct::Error::Closed | uct::Error::StaleEp) => {}
            Err(uct::Error::Unreachable(why)) => eprintln!("lost a client: {why}"),
            other => other?,
        }
    }
}

fn ask(place: &str) -> Result<(), AnyError> {
    let mut worker = uct::tag::open("auto")?;
    let server = worker.dial(place)?;

    let numbers: Vec<f64> = (1..=1_000_000).map(f64::from).collect();
    worker.send_values(server, NUMBERS, &numbers)?;
    let mut sum = [0.0_f64];
    worker.recv_values(Filter::tag(SUM).from(server), &mut sum)?;

    let way = worker.attributes_of(server);
    println!("the sum is {}, by {} on {}", sum[0], way.transport, way.device);
    Ok(())
}
