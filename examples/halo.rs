//! Four ranks in a ring diffuse a field, and exchange their edge rows while they compute the inner ones.

use std::env;
use std::process::Command;

use uct::prelude::*;

const RANKS: usize = 4;
const ROWS: usize = 16;
const WIDTH: usize = 8192;
const STEPS: usize = 20;
/// The tags say which way a message goes round the ring.
const UPWARD: u64 = 1;
const DOWNWARD: u64 = 2;

type Row = Vec<f64>;

fn first_row(number: usize) -> Row {
    (0..WIDTH).map(|column| ((number * column) % 101) as f64).collect()
}

fn diffuse(above: &[f64], row: &[f64], below: &[f64]) -> Row {
    (0..WIDTH).map(|column| (above[column] + 2.0 * row[column] + below[column]) / 4.0).collect()
}

/// Each rank starts the next, and tells it where all before it listen.
fn main() -> Result<(), AnyError> {
    let mut worker = uct::tag::open("auto")?;
    let mut places: Vec<String> = env::args().skip(1).collect();
    let rank = places.len();
    places.push(worker.listen("127.0.0.1:0")?.to_string());
    let next = (rank + 1 < RANKS).then(|| Command::new(env::current_exe()?).args(&places).spawn());
    let mut meet = |callee: Option<usize>, tag| -> Result<_, AnyError> {
        let Some(callee) = callee else { return Ok(worker.recv_vec(Filter::tag(tag))?.0.from) };
        let ep = worker.dial(&places[callee])?;
        Ok(worker.send_blocking(ep, tag, b"hello").map(|()| ep)?)
    };
    let up = meet(rank.checked_sub(1), if rank == 0 { DOWNWARD } else { UPWARD })?;
    let down = meet(next.is_none().then_some(0), if next.is_none() { DOWNWARD } else { UPWARD })?;

    let mut rows: Vec<Row> = (rank * ROWS..).take(ROWS).map(first_row).collect();
    let (mut above, mut below) = (vec![0.0; WIDTH], vec![0.0; WIDTH]);
    for _ in 0..STEPS {
        // The scope ends when all four transfers have, and gives the first failure.
        let inner: Vec<Row> = worker.scope(|worker, scope| {
            _ = scope.post_recv(worker, Filter::tag(DOWNWARD).from(up), &mut above)?;
            _ = scope.post_recv(worker, Filter::tag(UPWARD).from(down), &mut below)?;
            _ = scope.post_send(worker, up, UPWARD, &rows[0])?;
            _ = scope.post_send(worker, down, DOWNWARD, &rows[ROWS - 1])?;
            worker.overlap(|| rows.windows(3).map(|near| diffuse(&near[0], &near[1], &near[2])).collect())
        })?;
        let (top, bottom) =
            (diffuse(&above, &rows[0], &rows[1]), diffuse(&rows[ROWS - 2], &rows[ROWS - 1], &below));
        rows = [top].into_iter().chain(inner).chain([bottom]).collect();
    }

    assert!(rows == alone()[rank * ROWS..][..ROWS]);
    if let Some(next) = next {
        assert!(worker.overlap(|| next?.wait())??.success());
    }
    println!("rank {rank} has the rows that one process computes");
    Ok(())
}

fn alone() -> Vec<Row> {
    const ALL: usize = RANKS * ROWS;
    (0..STEPS).fold((0..ALL).map(first_row).collect(), |rows: Vec<Row>, _| {
        (0..ALL).map(|at| diffuse(&rows[(at + ALL - 1) % ALL], &rows[at], &rows[(at + 1) % ALL])).collect()
    })
}
