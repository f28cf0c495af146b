//! The records of a ring in shared memory, and the engine's records that they carry.
#![no_main]

mod engine;
#[path = "../../../uct-mm/src/ring/mod.rs"]
#[allow(dead_code, unused_imports)]
mod ring;
mod scribbles;
#[path = "../../../uct-mm/src/shm/mod.rs"]
#[allow(dead_code, unused_imports)]
mod shm;

libfuzzer_sys::fuzz_target!(init: uct_fuzz::sow(seeds()), |input: &[u8]| match input {
    [0, steps @ ..] => _ = scribbles::play(steps),
    [_, steps @ ..] => _ = engine::play(steps),
    [] => {}
});

fn seeds() -> impl Iterator<Item = Vec<u8>> {
    let parts = (0..).zip([scribbles::seeds(), engine::seeds()]);
    parts.flat_map(|(part, seeds)| seeds.into_iter().map(move |seed| [vec![part], seed].concat()))
}
