//! `hyper`, as it is, serves and fetches over the byte stream: on one host, through shared memory.

use std::env;
use std::error::Error;
use std::process::Command;

use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let iface = uct::tokio::open("auto")?;
    let Some(place) = env::args().nth(1) else {
        let place = iface.listen("127.0.0.1:0").await?.to_string();
        let mut client = Command::new(env::current_exe()?).arg(place).spawn()?;
        let stream = TokioIo::new(iface.incoming().await?.stream());
        hyper::server::conn::http1::Builder::new().serve_connection(stream, service_fn(reverse)).await?;
        assert!(tokio::task::spawn_blocking(move || client.wait()).await??.success());
        return Ok(());
    };

    let stream = TokioIo::new(iface.dial(&place).await?.stream());
    let (mut server, connection) = hyper::client::conn::http1::handshake(stream).await?;
    let connection = tokio::spawn(connection);
    for len in [0, 100, 10_000_000] {
        let body: Bytes = (0..len).map(|index: u32| (index % 251) as u8).collect();
        server.ready().await?;
        let response = server.send_request(Request::post("/reverse").body(Full::new(body.clone()))?).await?;
        let (status, reply) = (response.status(), response.collect().await?.to_bytes());
        assert!(reply.iter().eq(body.iter().rev()));
        println!("{status}: {len} bytes came back reversed");
    }
    drop(server);
    Ok(connection.await??)
}

async fn reverse(request: Request<Incoming>) -> hyper::Result<Response<Full<Bytes>>> {
    let body = request.collect().await?.to_bytes();
    Ok(Response::new(Full::new(body.iter().rev().copied().collect())))
}
