//! Lets hot paths call the usual lane directly. Where a host turns off the prediction of indirect branches, each
//! indirect call takes as long as half a send.
#![allow(unsafe_code)]

use std::any::TypeId;
use std::ops::{Deref, DerefMut};

use crate::transport::{Driver, Link};

/// The lane that a type of iface is likeliest to use, whose sends and polls are compiled into its calls if it
/// is the first.
#[doc(hidden)] // For `iface!`, and no part of the API.
pub trait InlineLane: 'static {
    type Link: Link;
    type Driver: Driver;
}

/// A boxed trait object whose type can be checked without calling it.
pub(crate) struct Typed<T: ?Sized> {
    value: Box<T>,
    type_id: TypeId,
}

impl Typed<dyn Link> {
    pub(crate) fn link<L: Link>(link: L) -> Self {
        Self { value: Box::new(link), type_id: TypeId::of::<L>() }
    }
}

impl Typed<dyn Driver> {
    pub(crate) fn driver<D: Driver>(driver: D) -> Self {
        Self { value: Box::new(driver), type_id: TypeId::of::<D>() }
    }
}

impl<T: ?Sized> Typed<T> {
    #[inline(always)]
    pub(crate) fn is<U: 'static>(&self) -> bool {
        self.type_id == TypeId::of::<U>()
    }

    #[inline(always)]
    pub(crate) fn get<U: 'static>(&mut self) -> Option<&mut U> {
        // SAFETY: the box was made from a value of the type that has this id, and is never replaced.
        self.is::<U>().then(|| unsafe { &mut *(&raw mut *self.value).cast::<U>() })
    }
}

impl<T: ?Sized> Deref for Typed<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T: ?Sized> DerefMut for Typed<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        &mut self.value
    }
}
