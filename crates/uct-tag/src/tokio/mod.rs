//! Awaitable tagged messages, under the feature `tokio`.
//!
//! An [`AsyncTagged`] owns a [`Tagged`](crate::Tagged), which a task progresses when its fd is readable. It can be
//! cloned and used by many tasks at once, and any future can be dropped at any point without the loss of a message.
//!
//! ```
//! use uct::Buffer;
//! use uct_tag::Filter;
//!
//! # tokio::runtime::Builder::new_current_thread().enable_io().build()?.block_on(async {
//! let tagged = uct_tag::tokio::AsyncTagged::new(uct_tag::open("self")?)?;
//! let ep = tagged.connect(tagged.address()).await?;
//! tagged.send(ep, 7, Buffer::from(b"hello".to_vec())).await?;
//! let (envelope, sink) = tagged.recv(Filter::tag(7), Buffer::from(vec![0; 16])).await?;
//! assert_eq!(&sink.into_buffer().unwrap()[..envelope.len], b"hello");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! # })?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod bells;
mod driver;
mod receive;
mod state;
mod tagged;

pub use tagged::AsyncTagged;
