//! Looks at a task's inputs before and after it runs, and at the files that words of its script name.

use std::sync::Mutex;
use std::time::Duration;

use bstr::{BString, ByteSlice};
use rustc_hash::{FxHashMap, FxHashSet};

use super::input_sets::InputSets;
use super::lock;
use crate::record::{InputSpec, STATE_FOLDER, Seen, Stamp, Stat, Status, TaskSpec};
use crate::sys::{Instant, sleep};

/// How long a word that named no file is taken to name none. `cat` and `echo` would otherwise cost a call each time.
const ABSENCE_HOLDS: Duration = Duration::from_millis(250);
const MOST_REMEMBERED: usize = 4096;

#[derive(Default)]
pub struct Files {
    pub sets: InputSets,
    stamps: Mutex<FxHashMap<BString, Stamp>>,
    /// For each word, how often in a row and when last it was found to name no file.
    absences: Mutex<FxHashMap<BString, (u32, Instant)>>,
}

/// A task's files as they were when it started.
pub struct Before {
    inputs: Vec<(BString, Stat)>,
    pub undeclared: Vec<Seen>,
    changed: Option<BString>,
}

impl Files {
    /// Waits, for at most `patience` and while `goes_on`, until this node shows what the inputs' writers wrote.
    pub fn before(&self, spec: &TaskSpec, patience: Duration, goes_on: impl Fn() -> bool) -> Before {
        let since = Instant::now();
        let is_behind = |input: &InputSpec, now: Option<Status>| match (now, input.stat) {
            (Some(now), Some(written)) => now.stat.mtime.max(now.stat.ctime) < written.mtime,
            (now, _) => now.is_none(),
        };
        let await_all = |inputs: &[InputSpec]| {
            let mut found = Status::of_all(&Vec::from_iter(inputs.iter().map(|input| input.path.as_slice())));
            for (input, now) in inputs.iter().zip(&mut found) {
                while is_behind(input, *now) && since.elapsed() < patience && goes_on() {
                    sleep((since.elapsed() / 4).clamp(Duration::from_millis(20), Duration::from_secs(1)));
                    *now = Status::fresh(&input.path);
                }
            }
            found
        };
        if !patience.is_zero() {
            self.sets.await_arrival(spec, |files| {
                await_all(files);
                goes_on()
            });
        }
        let mut before = Before { inputs: Vec::new(), undeclared: Vec::new(), changed: spec.changed_input.clone() };
        for (input, now) in spec.inputs.iter().zip(await_all(&spec.inputs)) {
            match (now, input.stat) {
                (Some(now), Some(expected)) if now.stat.looks_like(&expected) => {
                    before.inputs.push((input.path.clone(), now.stat))
                }
                (Some(now), Some(expected)) if now.stat.size == expected.size && spec.script.touches(&input.path) => {}
                (_, Some(_)) => before.changed = Some(input.path.clone()),
                _ => {}
            }
        }
        let declared: FxHashSet<&[u8]> = spec.inputs.iter().map(|input| input.path.as_slice()).collect();
        let words = spec.words.split_str("\0").filter(|word| !word.is_empty() && !declared.contains(word));
        before.undeclared = words.filter_map(|word| self.named_by(word)).collect();
        before
    }

    fn named_by(&self, word: &[u8]) -> Option<Seen> {
        const ABSENCES_THAT_CONVINCE: u32 = 16;
        let is_volatile =
            ["/proc/", "/sys/", "/dev/", STATE_FOLDER].iter().any(|start| word.starts_with(start.as_bytes()));
        let is_convinced =
            |(count, when): &(u32, Instant)| *count >= ABSENCES_THAT_CONVINCE && when.elapsed() < ABSENCE_HOLDS;
        let could_be_program = word.find_byteset(b"./").is_none();
        if is_volatile || could_be_program && lock(&self.absences).get(word.as_bstr()).is_some_and(is_convinced) {
            return None;
        }
        let Some(status) = Status::of(word).ok().filter(Status::is_file) else {
            if could_be_program {
                let mut absences = lock(&self.absences);
                let count = absences.get(word.as_bstr()).map_or(0, |(count, _)| count.saturating_add(1));
                remember(&mut absences, word, (count, Instant::now()));
            }
            return None;
        };
        let known = lock(&self.stamps).get(word.as_bstr()).copied().filter(|known| known.stat == status.stat);
        let stamp = known.or_else(|| Stamp::of_source(word, &status).ok())?;
        remember(&mut lock(&self.stamps), word, stamp);
        Some(Seen { path: word.into(), stamp })
    }
}

fn remember<T>(memory: &mut FxHashMap<BString, T>, word: &[u8], value: T) {
    if memory.len() >= MOST_REMEMBERED {
        memory.clear();
    }
    memory.insert(word.into(), value);
}

impl Before {
    /// Gives an input that is not what the fingerprint says, and the named files that the task left unchanged.
    pub fn after(mut self, spec: &TaskSpec) -> (Option<BString>, Vec<Seen>) {
        let has_changed = |path: &[u8], then: &Stat| !Status::of(path).is_ok_and(|now| now.stat.looks_like(then));
        // If one that the script touches was also edited, the next run's fingerprint shows it.
        let is_changed = |(path, then): &(BString, Stat)| has_changed(path, then) && !spec.script.touches(path);
        let declared = self.inputs.into_iter().find(is_changed).map(|(path, _)| path);
        // A named file that changes is taken for the task's own work, unless the script only reads it, or did before.
        let written: Vec<Seen> =
            self.undeclared.extract_if(.., |seen| has_changed(&seen.path, &seen.stamp.stat)).collect();
        let has_other_bytes = |Seen { path, stamp }: &Seen| {
            Status::of(path).and_then(|now| Stamp::of_source(path, &now)).is_ok_and(|now| now.content != stamp.content)
        };
        let was_read = |seen: &Seen| {
            spec.relied_on.contains(&seen.path) || spec.script.only_reads(&seen.path) && has_other_bytes(seen)
        };
        let named = written.into_iter().find(was_read).map(|seen| seen.path);
        (self.changed.or(declared).or(named), self.undeclared)
    }
}
