//! Spans that may overlap, in an AVL tree whose nodes know the furthest end below them.

use std::cmp::Ordering;

use super::span::Span;

type Link = Option<Box<Node>>;

/// A span and the number of its entry. Items are ordered by start, then by number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Item {
    pub(super) span: Span,
    pub(super) id: usize,
}

impl Item {
    fn order(self, other: Self) -> Ordering {
        (self.span.start, self.id).cmp(&(other.span.start, other.id))
    }
}

#[derive(Default)]
pub(super) struct Index(Link);

impl Index {
    pub(super) fn insert(&mut self, item: Item) {
        insert(&mut self.0, item);
    }

    pub(super) fn remove(&mut self, item: Item) {
        remove(&mut self.0, item);
    }

    /// The first item past `after` that overlaps `span`. Items may be removed between calls, `after` included.
    pub(super) fn next_overlapping(&self, span: Span, after: Option<Item>) -> Option<Item> {
        (span.start < span.end).then(|| first(&self.0, span.end - 1, span.start + 1, after))?
    }

    pub(super) fn overlapping(&self, span: Span) -> impl Iterator<Item = Item> {
        std::iter::successors(self.next_overlapping(span, None), move |&last| {
            self.next_overlapping(span, Some(last))
        })
    }

    /// Of the items that cover `span`, a persistent one if there is any, and then the tightest.
    ///
    /// `is_persistent` gives `None` for an item that cannot serve.
    pub(super) fn best(&self, span: Span, is_persistent: impl Fn(usize) -> Option<bool>) -> Option<Item> {
        let next = |after| first(&self.0, span.start, span.end, after);
        let covering = std::iter::successors(next(None), |&last| next(Some(last)));
        let ranked = covering.filter_map(|item| Some(((!is_persistent(item.id)?, item.span.len()), item)));
        ranked.min_by_key(|&(rank, _)| rank).map(|(_, item)| item)
    }
}

struct Node {
    item: Item,
    furthest_end: usize,
    height: u8,
    children: [Link; 2],
}

const LEFT: usize = 0;
const RIGHT: usize = 1;

impl Node {
    fn height_of(&self, side: usize) -> u8 {
        self.children[side].as_ref().map_or(0, |child| child.height)
    }

    fn refresh(&mut self) {
        self.height = 1 + self.height_of(LEFT).max(self.height_of(RIGHT));
        let ends = self.children.iter().flatten().map(|child| child.furthest_end);
        self.furthest_end = ends.fold(self.item.span.end, usize::max);
    }

    /// Puts the child on `side` in this node's place.
    fn rotate(self: &mut Box<Self>, side: usize) {
        let Some(mut other) = self.children[side].take() else { return };
        self.children[side] = other.children[1 - side].take();
        self.refresh();
        std::mem::swap(self, &mut other);
        self.children[1 - side] = Some(other);
        self.refresh();
    }

    fn rebalance(self: &mut Box<Self>) {
        let is_too_tall = |&side: &usize| self.height_of(side) > self.height_of(1 - side) + 1;
        let Some(side) = [LEFT, RIGHT].into_iter().find(is_too_tall) else { return self.refresh() };
        if let Some(child) = &mut self.children[side]
            && child.height_of(1 - side) > child.height_of(side)
        {
            child.rotate(1 - side);
        }
        self.rotate(side);
    }
}

fn insert(link: &mut Link, item: Item) {
    let Some(node) = link else {
        *link = Some(Box::new(Node { item, furthest_end: item.span.end, height: 1, children: [None, None] }));
        return;
    };
    let side = if item.order(node.item).is_lt() { LEFT } else { RIGHT };
    insert(&mut node.children[side], item);
    node.rebalance();
}

fn remove(link: &mut Link, item: Item) {
    let Some(node) = link else { return };
    match item.order(node.item) {
        Ordering::Less => remove(&mut node.children[LEFT], item),
        Ordering::Greater => remove(&mut node.children[RIGHT], item),
        Ordering::Equal => match take_first(&mut node.children[RIGHT]) {
            Some(next) => node.item = next,
            None => return *link = node.children[LEFT].take(),
        },
    }
    node.rebalance();
}

fn take_first(link: &mut Link) -> Option<Item> {
    let node = link.as_mut()?;
    if let Some(item) = take_first(&mut node.children[LEFT]) {
        node.rebalance();
        return Some(item);
    }
    let item = node.item;
    *link = node.children[RIGHT].take();
    Some(item)
}

/// The first item past `after` that starts at or before `latest_start` and ends at or after `earliest_end`.
fn first(link: &Link, latest_start: usize, earliest_end: usize, after: Option<Item>) -> Option<Item> {
    let Node { item, children, .. } = &**link.as_ref().filter(|node| node.furthest_end >= earliest_end)?;
    if after.is_none_or(|after| item.order(after).is_gt()) {
        let found = first(&children[LEFT], latest_start, earliest_end, after);
        if found.is_some() || item.span.start > latest_start {
            return found;
        }
        if item.span.end >= earliest_end {
            return Some(*item);
        }
    }
    first(&children[RIGHT], latest_start, earliest_end, after)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Checks the balance and the summaries of a subtree, and returns its height and furthest end.
    fn checked(link: &Link) -> (u8, usize) {
        let Some(node) = link else { return (0, 0) };
        let [left, right] = node.children.each_ref().map(checked);
        assert!(left.0.abs_diff(right.0) <= 1);
        assert_eq!(node.height, 1 + left.0.max(right.0));
        assert_eq!(node.furthest_end, node.item.span.end.max(left.1).max(right.1));
        (node.height, node.furthest_end)
    }

    /// Makes a third of the items unusable and a third persistent.
    fn is_persistent(id: usize) -> Option<bool> {
        [None, Some(false), Some(true)][id % 3]
    }

    proptest! {
        #[test]
        fn it_agrees_with_a_list(steps in prop::collection::vec((0..8, 0..200usize, 0..40usize), 0..300)) {
            let (mut index, mut model) = (Index::default(), Vec::<Item>::new());
            for (id, (step, start, len)) in steps.into_iter().enumerate() {
                let span = Span::new(start, len);
                let overlaps = |item: &Item| item.span.start.max(span.start) < item.span.end.min(span.end);
                match step {
                    0..6 => {
                        let item = Item { span: Span::new(start, len + 1), id };
                        index.insert(item);
                        model.push(item);
                        model.sort_by_key(|item| (item.span.start, item.id));
                    }
                    6 if !model.is_empty() => index.remove(model.remove(start % model.len())),
                    _ => {
                        let mut last = None;
                        while let Some(item) = index.next_overlapping(span, last) {
                            if item.id % 2 == 0 {
                                index.remove(item);
                            }
                            last = Some(item);
                        }
                        model.retain(|item| !(overlaps(item) && item.id % 2 == 0));
                    }
                }
                checked(&index.0);
                prop_assert!(index.overlapping(Span::ALL).eq(model.iter().copied()));
                prop_assert!(index.overlapping(span).eq(model.iter().copied().filter(overlaps)));
                let tightest = |persistent| {
                    let fits = |item: &&Item| item.span.covers(span) && is_persistent(item.id) == Some(persistent);
                    model.iter().filter(fits).min_by_key(|item| item.span.len()).copied()
                };
                prop_assert_eq!(index.best(span, is_persistent), tightest(true).or(tightest(false)));
            }
        }
    }
}
