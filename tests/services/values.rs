//! The user's own memory, typed.

use uct::bytes::Bytes;
use uct::prelude::*;
use uct::{Error, Local};
use uct_conformance::Test;

use crate::{awaited, block_on, floats, import, plain, server};

on_each_transport!(
    slices_and_vectors_of_any_type_travel,
    a_shared_vector_is_updated_and_comes_back_uncopied,
    async_calls_take_vectors_bytes_and_constants,
);

const LENGTHS: [usize; 4] = [0, 3, 5000, 300_000];

fn slices_and_vectors_of_any_type_travel(t: &Test) {
    let (peer, place) = server(t, |tagged, ep, _| {
        LENGTHS.into_iter().for_each(|len| tagged.send_values(ep, 1, &floats(len)).unwrap());
        tagged.send_blocking(ep, 2, b"seven b").unwrap();
        let mut sink = [[0_i16; 2]; 3];
        assert_eq!(tagged.recv_values(Filter::tag(3), &mut sink).unwrap().len, 8);
        assert_eq!(sink, [[1, -2], [3, -4], [0, 0]]);
    });
    let mut tagged = plain(t);
    let ep = tagged.dial(&place).unwrap();
    for len in LENGTHS {
        assert_eq!(tagged.recv_vec_of::<f32>(Filter::tag(1)).unwrap().1, floats(len));
    }
    assert_eq!(
        tagged.recv_vec_of::<f32>(Filter::tag(2)).unwrap_err(),
        Error::PartialValue { len: 7, width: 4 }
    );
    assert_eq!(tagged.recv_vec(Filter::tag(2)).unwrap().1, b"seven b");
    tagged.send_values(ep, 3, &[[1_i16, -2], [3, -4]]).unwrap();
    peer.join();
}

fn a_shared_vector_is_updated_and_comes_back_uncopied(t: &Test) {
    const LEN: usize = 100_000;
    let (peer, place) = server(t, |tagged, ep, parent| {
        let values = floats(LEN);
        let (address, shared) = (values.as_ptr(), SharedVec::new(values, Rights::ReadWrite));
        tagged.domain().register(shared.region()).unwrap();
        shared.write(1, &[-1.0]).unwrap();
        assert!(matches!(shared.write(LEN, &[0.0]), Err(Error::OutOfBounds { .. })));
        tagged.send_blocking(ep, 0, &shared.key()).unwrap();
        tagged.recv_vec(Filter::ANY).unwrap();
        // The client still has it imported.
        let values = tagged.take_back(shared).unwrap();
        assert_eq!((values.as_ptr(), values.len(), &values[..4]), (address, LEN, &[0.0, -1.0, 7.0, 3.0][..]));
        tagged.send_blocking(ep, 0, b"taken").unwrap();
        crate::serve_until_signal(tagged, parent);
    });
    let mut tagged = plain(t);
    let (ep, mut sink) = (tagged.dial(&place).unwrap(), vec![0_f32; LEN]);
    let key = tagged.recv_vec(Filter::ANY).unwrap().1;
    let rkey = import(&mut tagged, ep, &key);
    tagged.get_values(rkey, 0, &mut sink).unwrap();
    assert!(sink[1] == -1.0 && sink[2..] == floats(LEN)[2..]);
    tagged.put_values(rkey, 8, &[7_f32]).unwrap();
    tagged.send_blocking(ep, 0, b"done").unwrap();
    tagged.recv_vec(Filter::ANY).unwrap();
    assert_eq!(tagged.get_values(rkey, 0, &mut sink), Err(Error::RegionGone));
    peer.signal();
    peer.join();
}

fn async_calls_take_vectors_bytes_and_constants(t: &Test) {
    let (peer, place) = server(t, |tagged, ep, _| {
        while let Ok((envelope, bytes)) = tagged.recv_vec(Filter::ANY.from(ep)) {
            tagged.send_blocking(ep, envelope.tag, &bytes).unwrap();
        }
    });
    block_on(async {
        let (ep, long) = (awaited(t).dial(&place).await.unwrap(), floats(100_000));
        let sources: [Local; 3] =
            [b"hi".into(), Bytes::from(long.as_bytes().to_vec()).into(), long.clone().into()];
        for (source, expected) in sources.into_iter().zip([b"hi", long.as_bytes(), long.as_bytes()]) {
            assert_eq!(ep.send_tagged(1, source).await.unwrap().into_values::<u8>().unwrap(), expected);
            assert_eq!(ep.recv_tagged_vec::<u8>(1).await.unwrap(), expected);
        }
        for len in [2, long.len()] {
            ep.tagged().send_values(ep.ep(), 2, &long[..len]).await.unwrap();
            let sink = vec![0_f32; len];
            let address = sink.as_ptr();
            let sink = ep.recv_tagged(2, sink).await.unwrap().1.into_values::<f32>().unwrap();
            assert_eq!((sink.as_ptr(), &sink[..]), (address, &long[..len]));
        }
        assert_eq!(ep.recv_tagged(3, b"a constant").await.unwrap_err().error, Error::Denied);
    });
    peer.join();
}
