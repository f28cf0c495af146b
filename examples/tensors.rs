//! A server shares tensors by name while it computes, and clients that know only `host:port` pull them.

use std::collections::HashMap;
use std::process::Command;
use std::{env, thread};

use uct::prelude::*;

const LOOK_UP: u64 = 1;
const KEY: u64 = 2;
const LEN: usize = 1 << 23;
/// The values in a block of 16 KiB.
const BLOCK: usize = 4096;
const NAMES: [&str; 2] = ["weights", "biases"];

fn value(name: &str, index: usize) -> f32 {
    (index + name.len()) as f32
}

fn main() -> Result<(), AnyError> {
    if let [_, place, name] = &env::args().collect::<Vec<_>>()[..] {
        return pull(place, name);
    }
    let tensor = |name| SharedVec::new((0..LEN).map(|index| value(name, index)).collect(), Rights::Read);
    let tensors = HashMap::from(NAMES.map(|name| (name.as_bytes(), tensor(name))));
    let server = uct::threads::open("auto")?;
    let place = server.listen("127.0.0.1:0")?.to_string();
    let program = env::current_exe()?;
    let clients = NAMES.map(|name| Command::new(&program).args([&place, name]).spawn());

    thread::scope(|threads| {
        // Names need an answer. Letting clients in and serving their gets needs no call at all.
        let directory = threads.spawn(|| {
            NAMES.iter().try_for_each(|_| {
                let (request, name) = server.recv_vec_of::<u8>(Filter::tag(LOOK_UP))?;
                server.send_values(request.from, KEY, &tensors[&name[..]].key())
            })
        });
        for client in clients {
            let mut client = client?;
            while client.try_wait()?.is_none() {
                std::hint::black_box((0..1_000_000).map(|index| value("work", index).sqrt()).sum::<f32>());
            }
            assert!(client.wait()?.success());
        }
        Ok::<(), AnyError>(directory.join().expect("it does not panic")?)
    })?;

    let count: usize = tensors.into_values().map(|tensor| server.take_back(tensor).len()).sum();
    println!("{} clients pulled their tensors, and the server has its {count} values back", NAMES.len());
    Ok(())
}

fn pull(place: &str, name: &str) -> Result<(), AnyError> {
    let server = uct::threads::open("auto")?.dial(place)?;
    server.send_tagged(LOOK_UP, name.as_bytes())?;
    let tensor = server.import(&server.recv_tagged_vec(KEY)?)?;

    let mut whole = vec![0_f32; LEN];
    server.get(tensor, 0, &mut whole)?;
    assert!(whole.iter().enumerate().all(|(index, &got)| got == value(name, index)));

    // One call gets a thousand scattered blocks. Its ranges count bytes.
    let starts: Vec<usize> = (0..1000).map(|block| block * 7 * BLOCK % LEN).collect();
    let ranges: Vec<_> = starts.iter().map(|&start| 4 * start as u64..4 * (start + BLOCK) as u64).collect();
    let mut blocks = vec![0_f32; starts.len() * BLOCK];
    server.get_list(tensor, &ranges, &mut blocks)?;
    assert!(blocks.chunks(BLOCK).zip(starts).all(|(block, start)| block == &whole[start..][..BLOCK]));
    Ok(server.close()?)
}
