//! Random workflows and random edits: the incremental result must equal a run from scratch, and only what an edit
//! reaches may run. `FLOW_TEST_SEEDS` sets how many workflows, and `FLOW_TEST_FIRST_SEED` where they start.

mod case;
mod edits;
mod features;
mod files;
mod model;
mod text;

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::{env, thread};

use case::Case;
use features::Feature;

const DEFAULT_SEEDS: u64 = 20;
/// More than a small machine has cores, since a seed spends much of its time waiting for processes.
const AT_ONCE: usize = 5;

#[test]
fn resuming_equals_starting_afresh_and_runs_nothing_unaffected() {
    let number = |name, default| env::var(name).map_or(default, |text| text.parse().unwrap());
    let (first, count) = (number("FLOW_TEST_FIRST_SEED", 0), number("FLOW_TEST_SEEDS", DEFAULT_SEEDS));
    let (seeds, seen, failed) = (Mutex::new(first..first + count), Mutex::new(BTreeSet::new()), Mutex::new(Vec::new()));
    let next_seed = || seeds.lock().unwrap().next();
    let work = || {
        while let Some(seed) = next_seed() {
            // In a thread of its own, a seed that fails is named and doesn't hide the others.
            let case = thread::Builder::new().name(format!("seed {seed}")).spawn(move || Case::new(seed).check());
            match case.unwrap().join() {
                Ok(features) => seen.lock().unwrap().extend(features),
                Err(_) => failed.lock().unwrap().push(seed),
            }
        }
    };
    thread::scope(|scope| (0..AT_ONCE).for_each(|_| _ = scope.spawn(work)));

    let (seen, failed) = (seen.into_inner().unwrap(), failed.into_inner().unwrap());
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
    if first == 0 && count >= DEFAULT_SEEDS {
        let missing: Vec<Feature> = Feature::possible().filter(|feature| !seen.contains(feature)).collect();
        assert!(missing.is_empty(), "no seed had {missing:?}");
    }
}
