//! The control connection of `uct-perftest`. No test is run, and no address in an offer is used.

#[path = "../../../crates/uct-tools/src/bin/uct-perftest/control.rs"]
#[allow(dead_code)]
mod control;

use std::io::Write;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use control::{Control, GREETING, Message, Offer};

pub fn seeds() -> Vec<Vec<u8>> {
    let spec = r#"{"test":"am_bw","transport":"tcp","parts":[8],"outstanding":1,"wait":"spin","verify":true,"fresh":false}"#;
    let offer = Offer { address: vec![1], key: Some(vec![2]), only_cpu: None };
    let run = Message::Run(serde_json::from_str(spec).unwrap());
    let [abandoned, failed] = [Message::Abandoned(Some("why".into())), Message::Failed("why".into())];
    let messages = [run, Message::Offer(offer), Message::Finished, abandoned, failed, Message::Bye];
    messages.iter().map(|message| serde_json::to_vec(message).unwrap()).chain([GREETING.into()]).collect()
}

pub fn play(input: &[u8]) {
    assert_eq!(control::check_greeting(input).is_ok(), input == GREETING);
    for stream in [input, &[&(input.len() as u32).to_le_bytes(), input].concat()] {
        let (socket, mut peer) = UnixStream::pair().unwrap();
        peer.write_all(stream).unwrap();
        drop(peer);
        if let Ok(Message::Run(spec)) = Control::new(socket).receive(Some(Duration::ZERO)) {
            assert!(spec.check().is_err() || spec.memory() >= spec.size());
        }
    }
}
