//! The description of a pool, and the making of chunks from it.

use std::sync::Arc;
use std::{fmt, io};

use super::free_list::FreeList;
use super::home::Layout;
use super::{Pool, PoolError};
use crate::alloc::{Allocation, Method, Request, Source};
use crate::settings::{Count, Entry, Setting, Settings};

const DEFAULT_ALIGN: usize = 64;
const DEFAULT_CHUNK_BYTES: usize = 64 << 10;
const DEFAULT_MAX_ELEMENTS: usize = 1 << 20;
/// Bounds a chunk's bookkeeping, which comes from the global allocator.
const MAX_CHUNK_ELEMENTS: usize = 1 << 24;

type Hook<C> = Box<dyn FnMut(&Allocation) -> io::Result<C> + Send>;
type Initialiser = Box<dyn FnMut(&mut [u8]) + Send>;

/// Describes a [`Pool`]. Made by [`Pool::builder`].
///
/// ```
/// use ucs::pool::Pool;
///
/// let mut pool = Pool::builder("frames", 1024)
///     .init(|frame| frame[0] = 0x7e)
///     .on_chunk(|memory| Ok(memory.as_ptr_range().start.addr()))
///     .build()?;
/// let frame = pool.get()?;
/// assert_eq!(frame[0], 0x7e);
/// assert!(*frame.chunk() <= frame.as_ptr().addr());
/// # Ok::<(), ucs::pool::PoolError>(())
/// ```
#[must_use]
pub struct Builder<C = ()> {
    pub(super) name: &'static str,
    options: Options,
    hook: Hook<C>,
}

#[derive(Default)]
struct Options {
    size: usize,
    align: usize,
    align_offset: usize,
    chunk_elements: Option<usize>,
    max: usize,
    max_setting: Option<&'static dyn Entry>,
    methods: Option<Vec<Method>>,
    domains: Vec<Arc<dyn Source>>,
    init: Option<Initialiser>,
}

impl Builder {
    pub(super) fn new(name: &'static str, size: usize) -> Self {
        let options = Options { size, align: DEFAULT_ALIGN, max: DEFAULT_MAX_ELEMENTS, ..Options::default() };
        Self { name, options, hook: Box::new(|_| Ok(())) }
    }

    /// Calls `hook` once for each new chunk, to register it for example.
    ///
    /// Each element gives the result as [`chunk`](super::Element::chunk). It is dropped before the memory.
    pub fn on_chunk<C: Send + Sync + 'static>(
        self,
        hook: impl FnMut(&Allocation) -> io::Result<C> + Send + 'static,
    ) -> Builder<C> {
        Builder { name: self.name, options: self.options, hook: Box::new(hook) }
    }
}

impl<C> Builder<C> {
    /// The alignment of each element, a power of two. The default is 64.
    pub fn align(mut self, align: usize) -> Self {
        self.options.align = align;
        self
    }

    /// Aligns the byte at `offset` in place of the first, so that a payload after a header is aligned.
    pub fn align_offset(mut self, offset: usize) -> Self {
        self.options.align_offset = offset;
        self
    }

    /// Grows by at least `count` elements (at most 2^24), within the maximum. The default fills 64 KiB.
    pub fn chunk_elements(mut self, count: usize) -> Self {
        self.options.chunk_elements = Some(count);
        self
    }

    /// The most elements that the pool may have. The default is 2^20.
    pub fn max_elements(mut self, max: usize) -> Self {
        (self.options.max, self.options.max_setting) = (max, None);
        self
    }

    /// Takes the maximum from a setting, which [`PoolError::Exhausted`] then names as the remedy.
    pub fn max_from(mut self, setting: &'static Setting<Count>, settings: &Settings) -> Self {
        self.options.max = settings.get(setting).0;
        self.options.max_setting = Some(setting);
        self
    }

    /// The methods that allocate chunks, as in [`Request::methods`].
    pub fn methods(mut self, methods: &[Method]) -> Self {
        self.options.methods = Some(methods.to_vec());
        self
    }

    /// Adds a memory domain for [`Method::Md`] to choose from.
    pub fn domain(mut self, domain: Arc<dyn Source>) -> Self {
        self.options.domains.push(domain);
        self
    }

    /// Calls `init` once on each new, zeroed element, and not again when the element is reused.
    pub fn init(mut self, init: impl FnMut(&mut [u8]) + Send + 'static) -> Self {
        self.options.init = Some(Box::new(init));
        self
    }

    /// Makes the pool, which has no chunk until the first [`get`](Pool::get).
    ///
    /// # Errors
    /// A size, count or list is empty, the alignment or its offset is impossible, or a chunk is too large.
    pub fn build(self) -> Result<Pool<C>, PoolError> {
        let Options { size, align, align_offset, chunk_elements, max, ref methods, .. } = self.options;
        let require = |holds: bool, reason| if holds { Ok(()) } else { Err(self.invalid(reason)) };
        require(size > 0, "the element size is 0")?;
        require(align.is_power_of_two(), "the alignment is not a power of two")?;
        require(align_offset <= size, "the alignment offset is past the end of an element")?;
        require(max > 0, "the maximum number of elements is 0")?;
        require(
            chunk_elements.is_none_or(|count| (1..=MAX_CHUNK_ELEMENTS).contains(&count)),
            "a chunk must have from 1 to 2^24 elements",
        )?;
        require(methods.as_ref().is_none_or(|list| !list.is_empty()), "it has no allocation method")?;
        self.stride_and_chunk_len(max)?;
        Ok(Pool { free: FreeList::new(), plan: self })
    }

    /// Allocates and prepares a chunk for a pool that has `total` elements so far.
    pub(super) fn next_chunk(&mut self, total: usize) -> Result<(C, Allocation, Layout), PoolError> {
        let Options { size, align, align_offset, max, max_setting: setting, .. } = self.options;
        let (name, room) = (self.name, max - total);
        if room == 0 {
            return Err(PoolError::Exhausted { name, max, setting });
        }
        let (stride, len) = self.stride_and_chunk_len(room)?;
        let mut memory = self.allocate(len)?;

        let first = memory.as_ptr().addr().wrapping_add(align_offset).wrapping_neg() % align;
        let fitting = (memory.len() - first - size) / stride + 1;
        let layout = Layout { first, stride, size, count: fitting.min(room).min(MAX_CHUNK_ELEMENTS) };
        if let Some(init) = &mut self.options.init {
            layout.starts().for_each(|start| init(&mut memory[start..start + size]));
        }
        let value = (self.hook)(&memory).map_err(|reason| PoolError::Hook { name, reason })?;
        Ok((value, memory, layout))
    }

    /// The distance between elements, and the bytes to ask for when at most `room` more are allowed.
    fn stride_and_chunk_len(&self, room: usize) -> Result<(usize, usize), PoolError> {
        let Options { size, align, align_offset, chunk_elements, .. } = self.options;
        // A chunk starts on a page, so only a larger alignment leaves the first element's place unknown.
        let known = align <= rustix::param::page_size();
        let lead = if known { align_offset.wrapping_neg() % align } else { align - 1 };
        let measure = || {
            let stride = size.checked_next_multiple_of(align)?;
            let count = chunk_elements.unwrap_or(DEFAULT_CHUNK_BYTES / stride).clamp(1, room);
            let len = stride.checked_mul(count - 1)?.checked_add(size)?.checked_add(lead)?;
            isize::try_from(len).is_ok().then_some((stride, len))
        };
        measure().ok_or_else(|| self.invalid("a chunk would be larger than isize::MAX bytes"))
    }

    fn allocate(&self, len: usize) -> Result<Allocation, PoolError> {
        let domains: Vec<&dyn Source> = self.options.domains.iter().map(Arc::as_ref).collect();
        let request = Request::new(self.name, len).domains(&domains);
        Ok(self.options.methods.as_ref().map_or(request, |methods| request.methods(methods)).allocate()?)
    }

    fn invalid(&self, reason: &'static str) -> PoolError {
        PoolError::Invalid { name: self.name, reason }
    }
}

impl<C> fmt::Debug for Builder<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("name", &self.name)
            .field("element_size", &self.options.size)
            .field("max_elements", &self.options.max)
            .finish_non_exhaustive()
    }
}
