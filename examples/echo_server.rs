//! Sends every message back: `cargo run --features tokio --example echo_server -- [HOST:PORT]`.
//!
//! It lets in the clients that ask for the service `echo`, and serves each in a task of its own.

use std::env;
use std::error::Error;

use uct::listener::Request;
use uct::tokio::{AsyncIface, AsyncListener};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let place = env::args().nth(1).unwrap_or_else(|| "localhost:13338".to_owned());
    let iface = AsyncIface::new(uct::open("auto")?)?;
    let listener = AsyncListener::bind(&place, &uct::settings_from_env()?).await?;
    println!("listening at {}", listener.local_addr());
    loop {
        let (request, iface) = (listener.request().await?, iface.clone());
        tokio::spawn(async move {
            let client = request.peer_addr();
            if let Err(error) = serve(&iface, request).await {
                eprintln!("{client}: {error}");
            }
        });
    }
}

async fn serve(iface: &AsyncIface, request: Request) -> uct::Result<()> {
    if request.data() != b"echo" {
        return request.reject(b"no such service");
    }
    let ep = iface.accept(request, b"welcome").await?;
    while let Some(message) = ep.recv().await? {
        ep.send(message.id, &message.payload).await?;
    }
    Ok(())
}
