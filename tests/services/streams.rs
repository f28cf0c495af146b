//! The byte stream, in its three forms.

use std::io::{ErrorKind, Read, Write};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use uct::Error;
use uct::prelude::*;
use uct::settings::{Size, TAG_BUDGET};
use uct::tag::{Event, Tagged};
use uct_conformance::{Channel, Test, pattern};

use crate::{
    LOOPBACK, Plain, SHORT, awaited, block_on, place_from, plain, serve_until_signal, server, tell_place,
    threaded,
};

on_each_transport!(
    tasks_write_and_read_at_once_and_half_close,
    threads_write_and_read_at_once_and_half_close,
    a_full_stream_holds_up_its_writer_and_no_message,
    a_death_comes_after_the_bytes_and_is_no_end_of_file,
    a_client_that_has_written_and_left_is_still_read,
    bytes_that_are_read_after_the_end_leave_the_budget,
);

const LEN: usize = 9_000_001;

/// Echoes in pieces of odd sizes, and says "bye" after the end.
fn echo(tagged: &mut Plain, ep: uct::Ep, _: &Channel) {
    let (mut stream, mut buffer) = (tagged.stream(ep), vec![0; 100_003]);
    for size in [1, 4097, buffer.len()].into_iter().cycle() {
        match stream.read(&mut buffer[..size]).unwrap() {
            0 => break,
            len => stream.write_all(&buffer[..len]).unwrap(),
        }
    }
    stream.write_all(b"bye").unwrap();
}

fn tasks_write_and_read_at_once_and_half_close(t: &Test) {
    let (peer, place) = server(t, echo);
    block_on(async {
        let ep = awaited(t).dial(&place).await.unwrap();
        let (mut writer, mut echoed) = (ep.stream(), Vec::new());
        let write = async {
            writer.write_all(&pattern(1, LEN)).await.unwrap();
            writer.shutdown().await.unwrap();
            assert_eq!(writer.write(b"more").await.unwrap_err().kind(), ErrorKind::BrokenPipe);
        };
        tokio::join!(write, async { ep.stream().read_to_end(&mut echoed).await.unwrap() });
        assert!(echoed == [&pattern(1, LEN)[..], b"bye"].concat());
        assert_eq!(ep.stream().read(&mut [0]).await.unwrap(), 0);
    });
    peer.join();
}

fn threads_write_and_read_at_once_and_half_close(t: &Test) {
    let (peer, place) = server(t, echo);
    let (ep, mut echoed) = (threaded(t).dial(&place).unwrap(), Vec::new());
    let mut writer = ep.stream();
    let writer =
        std::thread::spawn(move || writer.write_all(&pattern(1, LEN)).and_then(|()| writer.shutdown()));
    ep.stream().read_to_end(&mut echoed).unwrap();
    assert!(echoed == [&pattern(1, LEN)[..], b"bye"].concat());
    writer.join().unwrap().unwrap();
    peer.join();
}

fn a_full_stream_holds_up_its_writer_and_no_message(t: &Test) {
    let (peer, place) = server(t, |tagged, ep, _| {
        let (written, mut bytes) = (tagged.recv_vec_of::<usize>(Filter::ANY).unwrap().1[0], Vec::new());
        tagged.stream(ep).read_to_end(&mut bytes).unwrap();
        assert_eq!(written, 2 << 20);
        assert!(bytes == pattern(2, LEN));
    });
    let (mut tagged, bytes, mut written) = (plain(t), pattern(2, LEN), 0);
    let ep = tagged.dial(&place).unwrap();
    while written < 2 << 20 {
        written += tagged.stream(ep).write(&bytes[written..]).unwrap();
    }
    tagged.overlap(|| std::thread::sleep(SHORT)).unwrap();
    assert_eq!(tagged.stream(ep).try_write(b"x"), Err(Error::WouldBlock));
    tagged.send_values(ep, 0, &[written]).unwrap();
    tagged.stream(ep).write_all(&bytes[written..]).unwrap();
    drop(tagged);
    peer.join();
}

fn a_death_comes_after_the_bytes_and_is_no_end_of_file(t: &Test) {
    let (mut peer, place) = server(t, |tagged, ep, parent| {
        tagged.stream(ep).write_all(b"last words").unwrap();
        tagged.flush_blocking(ep, |_, _| {}).unwrap();
        parent.signal();
        serve_until_signal(tagged, parent);
    });
    let (mut tagged, mut bytes) = (plain(t), Vec::new());
    let ep = tagged.dial(&place).unwrap();
    serve_until_signal(&mut tagged, &peer);
    peer.kill();
    assert_eq!(tagged.stream(ep).read_to_end(&mut bytes).unwrap_err().kind(), ErrorKind::ConnectionReset);
    assert_eq!(bytes, b"last words");
    assert_eq!(tagged.stream(ep).write(b"x").unwrap_err().kind(), ErrorKind::ConnectionReset);
}

fn a_client_that_has_written_and_left_is_still_read(t: &Test) {
    let client = t.role(|parent| {
        let mut tagged = plain(t);
        let ep = tagged.dial(&place_from(parent)).unwrap();
        tagged.stream(ep).write_all(&pattern(3, 500_000)).unwrap();
    });
    let (client, iface, mut bytes) = (client.spawn(), threaded(t), Vec::new());
    tell_place(&client, iface.listen(LOOPBACK).unwrap());
    client.join();
    std::thread::sleep(SHORT);
    iface.incoming().unwrap().stream().read_to_end(&mut bytes).unwrap();
    assert!(bytes == pattern(3, 500_000));
}

fn bytes_that_are_read_after_the_end_leave_the_budget(t: &Test) {
    let (mut tagged, bytes) = (plain(t), pattern(4, 100_000));
    let small = tagged.opened_with().clone().with(&TAG_BUDGET, Size(64 << 10)).unwrap();
    tagged = Tagged::new(t.node().iface, &small);
    let place = tagged.listen(LOOPBACK).unwrap().to_string();
    for _ in 0..3 {
        let visit = || {
            let ep = threaded(t).dial(&place).unwrap();
            ep.stream().write_all(&bytes).and_then(|()| Ok(ep.close()?)).unwrap();
        };
        tagged.overlap(visit).unwrap();
        let closed = |event| if let Some(Event::Closed(ep)) = event { Some(ep) } else { None };
        let (ep, mut sink) =
            (std::iter::repeat_with(|| tagged.poll()).find_map(closed).unwrap(), vec![0; bytes.len()]);
        tagged.stream(ep).read_exact(&mut sink).unwrap();
        assert!(sink == bytes);
    }
}
