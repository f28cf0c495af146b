//! 64 tasks share one connection to a server, which is slow at times, and is killed and restarted.

use std::env;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use tokio::time::{sleep, timeout};
use uct::prelude::*;
use uct::tokio::Endpoint;

/// A request and its reply have the same tag. The server takes a second over this one.
const SLOW: u64 = 1 << 32;

fn reply_to(tag: u64, count: u32) -> Vec<u64> {
    (0..count.into()).map(|index: u64| tag + index).collect()
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), AnyError> {
    let iface = uct::tokio::open("auto")?;
    if let Some(place) = env::args().nth(1) {
        println!("{}", iface.listen(&place).await?);
        // Its one client is its parent, which it must not outlive.
        let tagged = iface.tagged();
        let client = iface.incoming().await?;
        while let Ok((request, count)) = tagged.recv_vec_of(Filter::ANY.from(client.ep())).await {
            let client = client.clone();
            tokio::spawn(async move {
                sleep(Duration::from_secs((request.tag == SLOW).into())).await;
                client.send_tagged(request.tag, reply_to(request.tag, count[0])).await
            });
        }
        return Ok(());
    }

    let mut place = "127.0.0.1:0".to_owned();
    for round in ["first", "restarted"] {
        let mut process = start_server(&mut place)?;
        let server = iface.dial(&place).await?;
        assert!(timeout(Duration::from_millis(10), call(server.clone(), SLOW, 50_000)).await.is_err());
        iface.tagged().ignore(Filter::tag(SLOW).from(server.ep()))?;

        let calls = (0..64).map(|tag| tokio::spawn(call(server.clone(), tag, (tag * tag * 50) as u32)));
        for call in calls.collect::<Vec<_>>() {
            call.await.expect("no call panics")?;
        }
        process.kill().and_then(|()| process.wait())?;
        let failure = call(server, 0, 1).await.expect_err("the server is dead");
        assert!(matches!(failure, uct::Error::PeerDied | uct::Error::StaleEp), "{failure}");
        println!("the {round} server answered 64 calls, missed a deadline, and was killed");
    }
    Ok(())
}

/// Asks for `count` numbers. The reply brings its own length.
async fn call(server: Endpoint, tag: u64, count: u32) -> uct::Result<()> {
    server.send_tagged(tag, vec![count]).await?;
    assert_eq!(server.recv_tagged_vec::<u64>(tag).await?, reply_to(tag, count));
    Ok(())
}

/// Starts a server at `place`, and puts the port that it got there.
fn start_server(place: &mut String) -> std::io::Result<Child> {
    let mut server = Command::new(env::current_exe()?).arg(&place).stdout(Stdio::piped()).spawn()?;
    let line = BufReader::new(server.stdout.take().expect("it is piped")).lines().next();
    *place = line.expect("the server says where it listens")?;
    Ok(server)
}
