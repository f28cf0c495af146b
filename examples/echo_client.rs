//! Has `echo_server` repeat some words: `cargo run --features tokio --example echo_client -- HOST:PORT WORD...`.

use std::env;
use std::error::Error;
use std::process::ExitCode;

use uct::listener::Answer;
use uct::tokio::AsyncIface;

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    run().await.inspect_err(|error| eprintln!("{error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

async fn run() -> Result<(), Box<dyn Error>> {
    let mut args = env::args().skip(1);
    let place = args.next().ok_or("usage: echo_client HOST:PORT WORD...")?;
    let iface = AsyncIface::new(uct::open("auto")?)?;
    let ep = match iface.call(&place, b"echo", &uct::settings_from_env()?).await? {
        Answer::Accepted { ep, .. } => ep,
        Answer::Rejected { reply, .. } => return Err(format!("rejected: {}", reply.escape_ascii()).into()),
    };
    for word in args {
        ep.send(0, word.as_bytes()).await?;
        let echo = ep.recv().await?.ok_or("the server closed the endpoint")?;
        println!("{}", String::from_utf8_lossy(&echo.payload));
    }
    Ok(ep.close().await?)
}
