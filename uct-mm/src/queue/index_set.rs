//! A set of small numbers that lists its members without a search, and changes without allocating.

const ABSENT: usize = usize::MAX;

#[derive(Debug, Default)]
pub(super) struct IndexSet {
    members: Vec<usize>,
    /// The place of each number in `members`.
    places: Vec<usize>,
}

impl IndexSet {
    /// Makes room for every number up to `index`.
    pub(super) fn allow(&mut self, index: usize) {
        if self.places.len() <= index {
            self.places.resize(index + 1, ABSENT);
            self.members.reserve(self.places.len() - self.members.len());
        }
    }

    pub(super) fn insert(&mut self, index: usize) {
        if self.places[index] == ABSENT {
            self.places[index] = self.members.len();
            self.members.push(index);
        }
    }

    /// The last member takes its place.
    pub(super) fn remove(&mut self, index: usize) {
        if let Some(&place) = self.places.get(index).filter(|&&place| place != ABSENT) {
            self.members.swap_remove(place);
            self.places[index] = ABSENT;
            if let Some(&moved) = self.members.get(place) {
                self.places[moved] = place;
            }
        }
    }

    #[inline(always)]
    pub(super) fn members(&self) -> &[usize] {
        &self.members
    }
}
