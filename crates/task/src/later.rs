//! Values that a plan can pass on before they exist.

use std::cell::{OnceCell, RefCell};
use std::ops::Deref;
use std::rc::Rc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{Blob, Blocked, encoding};

/// A task or series of one plan.
pub type NodeId = u32;

/// The nodes whose results a value was made from.
pub(crate) type Origins = Rc<[NodeId]>;

/// Past this many, the origins of a `then` are listed only by its result, and not by each task that it orders.
const MOST_CAUSES: usize = 256;

thread_local! {
    static CAUSES: RefCell<Origins> = RefCell::default();
}

/// The nodes whose results the running [`Later::then`] was given, which the tasks that it orders depend on.
pub(crate) fn causes() -> Origins {
    CAUSES.with_borrow(Clone::clone)
}

pub(crate) trait Dependency {
    fn when_settled(&self, action: Box<dyn FnOnce()>);
    fn is_settled(&self) -> bool;
    fn blocked(&self) -> Option<Blocked>;
    fn origins(&self) -> &[NodeId];
}

struct Slot<T> {
    settled: OnceCell<(Result<T, Blocked>, Origins)>,
    waiting: RefCell<Vec<Box<dyn FnOnce()>>>,
}

impl<T> Dependency for Slot<T> {
    fn when_settled(&self, action: Box<dyn FnOnce()>) {
        if self.is_settled() {
            return action();
        }
        let mut waiting = self.waiting.borrow_mut();
        if waiting.is_empty() {
            // Most values have one user, and a large cohort has millions of values.
            waiting.reserve_exact(1);
        }
        waiting.push(action);
    }

    fn is_settled(&self) -> bool {
        self.settled.get().is_some()
    }

    fn blocked(&self) -> Option<Blocked> {
        self.settled.get().and_then(|(value, _)| value.as_ref().err().copied())
    }

    fn origins(&self) -> &[NodeId] {
        self.settled.get().map_or(&[], |(_, origins)| origins)
    }
}

/// Runs `action` once all `dependencies` have values, or are known to get none.
pub(crate) fn when_all(
    dependencies: Vec<Rc<dyn Dependency>>,
    action: impl FnOnce(Option<Blocked>, Vec<NodeId>) + 'static,
) {
    wait_in_turn(dependencies.into(), 0, action);
}

/// It waits for one at a time, so that a job costs one waiting action however many inputs it has.
fn wait_in_turn(
    dependencies: Box<[Rc<dyn Dependency>]>,
    settled: usize,
    action: impl FnOnce(Option<Blocked>, Vec<NodeId>) + 'static,
) {
    if let Some(next) = (settled..dependencies.len()).find(|&index| !dependencies[index].is_settled()) {
        let awaited = dependencies[next].clone();
        return awaited.when_settled(Box::new(move || wait_in_turn(dependencies, next + 1, action)));
    }
    let mut origins: Vec<NodeId> = dependencies.iter().flat_map(|d| d.origins()).copied().collect();
    origins.sort_unstable();
    origins.dedup();
    action(dependencies.iter().filter_map(|d| d.blocked()).max(), origins);
}

/// The result of a task. As a field of a job it makes the job wait, and in `run` it dereferences to the value.
/// A plan must not dereference it: it has [`map`](Self::map), and [`Cx::peek`](crate::Cx::peek).
pub struct Later<T>(Rc<Slot<T>>);

impl<T> Clone for Later<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: 'static> Later<T> {
    pub fn ready(value: T) -> Self {
        Self::settled(Ok(value))
    }

    pub fn blocked(why: Blocked) -> Self {
        Self::settled(Err(why))
    }

    fn settled(value: Result<T, Blocked>) -> Self {
        Self(Rc::new(Slot { settled: OnceCell::from((value, Origins::default())), waiting: RefCell::default() }))
    }

    pub(crate) fn unsettled() -> Self {
        Self(Rc::new(Slot { settled: OnceCell::new(), waiting: RefCell::default() }))
    }

    pub(crate) fn settle(&self, value: Result<T, Blocked>, origins: Origins) {
        assert!(self.0.settled.set((value, origins)).is_ok(), "a value settles once");
        for action in self.0.waiting.take() {
            action();
        }
    }

    /// For the engine: calls `action` with the value or the reason for its absence, and the nodes behind it.
    pub fn when_settled(&self, action: impl FnOnce(Result<&T, Blocked>, &Rc<[NodeId]>) + 'static) {
        let slot = self.0.clone();
        self.0.when_settled(Box::new(move || {
            let (value, origins) = slot.settled.get().expect("called once settled");
            action(value.as_ref().map_err(|why| *why), origins);
        }));
    }

    /// For the engine: the value and the nodes behind it, or the reason for its absence, once that is known.
    pub fn outcome(&self) -> Option<Result<(&T, &[NodeId]), Blocked>> {
        let (value, origins) = self.0.settled.get()?;
        Some(value.as_ref().map(|value| (value, &origins[..])).map_err(|why| *why))
    }

    /// A part of the value. `pick` runs on the coordinator, so it must be cheap.
    pub fn map<U: 'static>(&self, pick: impl FnOnce(&T) -> U + 'static) -> Later<U> {
        let mapped = Later::<U>::unsettled();
        let target = mapped.clone();
        self.when_settled(move |value, origins| target.settle(value.map(pick), origins.clone()));
        mapped
    }

    /// Work that depends on the value, such as the files that a header names. Unlike a `peek`, this holds up
    /// nothing else, and `cohortex plan` can still count the tasks that follow.
    pub fn then<U: Clone + 'static>(&self, next: impl FnOnce(&T) -> Later<U> + 'static) -> Later<U> {
        let result = Later::<U>::unsettled();
        let target = result.clone();
        let outer = causes();
        self.when_settled(move |value, first| {
            let first = first.clone();
            let within = match outer.len() {
                known if known + first.len() > MOST_CAUSES => outer,
                0 => first.clone(),
                _ => outer.iter().chain(first.iter()).copied().collect(),
            };
            let before = CAUSES.replace(within);
            let inner = value.map_or_else(Later::blocked, next);
            CAUSES.set(before);
            inner.when_settled(move |value, second| {
                target.settle(value.cloned(), first.iter().chain(second.iter()).copied().collect());
            });
        });
        result
    }

    /// All the values, in order; absent if any is.
    pub fn all(values: impl IntoIterator<Item = Later<T>>) -> Later<Vec<T>>
    where
        T: Clone,
    {
        let values: Vec<_> = values.into_iter().collect();
        let result = Later::<Vec<T>>::unsettled();
        let target = result.clone();
        when_all(values.iter().map(|value| value.0.clone() as _).collect(), move |blocked, origins| {
            let gathered = blocked.map_or_else(|| Ok(values.iter().map(|value| T::clone(value)).collect()), Err);
            target.settle(gathered, origins.into());
        });
        result
    }

    pub fn zip<U: Clone + 'static>(&self, other: &Later<U>) -> Later<(T, U)>
    where
        T: Clone,
    {
        let other = other.clone();
        self.then(move |first| {
            let first = first.clone();
            other.map(move |second| (first, second.clone()))
        })
    }
}

impl<T> Deref for Later<T> {
    type Target = T;

    fn deref(&self) -> &T {
        match self.0.settled.get() {
            Some((Ok(value), _)) => value,
            _ => panic!("a plan read a task's result before it existed; use `map` or `peek`"),
        }
    }
}

impl<T: AsRef<Blob>> AsRef<Blob> for Later<T> {
    fn as_ref(&self) -> &Blob {
        T::as_ref(self)
    }
}

impl<T: std::fmt::Display> std::fmt::Display for Later<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        T::fmt(self, f)
    }
}

impl<T: Serialize + 'static> Serialize for Later<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if encoding::note_dependency(|| self.0.clone()) {
            return serializer.serialize_unit();
        }
        T::serialize(self, serializer)
    }
}

impl<'de, T: Deserialize<'de> + 'static> Deserialize<'de> for Later<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        T::deserialize(deserializer).map(Self::ready)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_and_origins_flow_through_combinators() {
        let (a, b) = (Later::<u32>::unsettled(), Later::<u32>::unsettled());
        let sum = Later::all([a.map(|x| x * 10), b.clone()]).zip(&a).map(|(all, a)| all[0] + all[1] + a);
        b.settle(Ok(2), [7].into());
        assert!(sum.0.settled.get().is_none());
        a.settle(Ok(1), [3].into());
        assert_eq!(*sum, 13);
        assert!(sum.0.origins().contains(&3) && sum.0.origins().contains(&7));
    }

    #[test]
    fn work_inside_then_knows_what_led_to_it() {
        let (a, b) = (Later::<u32>::unsettled(), Later::<u32>::unsettled());
        let inner = b.clone();
        let seen = a.then(move |_| inner.then(|_| Later::ready(causes())));
        a.settle(Ok(1), [3].into());
        b.settle(Ok(2), [7].into());
        assert_eq!((&seen[..], &causes()[..]), (&[3, 7][..], &[][..]));
    }

    #[test]
    fn a_failure_outweighs_a_pending_task() {
        let all = Later::all([Later::ready(1), Later::blocked(Blocked::Failed), Later::blocked(Blocked::Pending)]);
        assert_eq!(all.0.blocked(), Some(Blocked::Failed));
    }
}
