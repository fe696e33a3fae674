//! A task's fingerprint, and what to say when it has changed. One walk gives both.

use std::cell::OnceCell;
use std::fmt;
use std::rc::Rc;

use bstr::{BString, ByteSlice};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Ledger;
use super::disk::{stamp_of, stamp_of_folder};
use crate::lang::eval::Answer;
use crate::lang::{Bytes, Diagnostic, Id, List, Script, Setting, Value, describe};
use crate::plan::{Part, Plan, Use};
use crate::record::{Digest, Digester, Fingerprint, Outcome, Stamp, Stat, Written, as_path};

const SOFTWARE: [Setting; 5] = [Setting::Modules, Setting::Conda, Setting::Container, Setting::Env, Setting::Workdir];

/// Why a task must run.
#[derive(Clone, Debug, PartialEq)]
pub enum Reason {
    New,
    Forced,
    Unfinished(Outcome),
    MissingOutput(BString),
    /// With the first line that differs, as it was and as it is.
    Script(Option<(String, String)>),
    /// The hole as it is written, and its value now.
    Value(String, String),
    Software,
    Input(String),
    /// An input changed while the task ran.
    Disturbed(BString),
    TempNeeded,
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::New => f.write_str("it has not run yet"),
            Self::Forced => f.write_str("it is forced"),
            Self::Unfinished(outcome) => write!(f, "its last attempt did not succeed: {outcome}"),
            Self::MissingOutput(path) => write!(f, "its output {path} is missing"),
            Self::Script(None) => f.write_str("its script changed"),
            Self::Script(Some((was, is))) => write!(f, "its script changed: `{was}` is now `{is}`"),
            Self::Value(hole, value) => write!(f, "{hole} changed, and is now {value}"),
            Self::Software => f.write_str("its software changed"),
            Self::Input(what) => write!(f, "{what} changed"),
            Self::Disturbed(path) => write!(f, "{path} changed while it ran"),
            Self::TempNeeded => f.write_str("a task that must run needs its temporary output"),
        }
    }
}

/// Files that a task uses, with their contents.
#[derive(Default)]
pub struct Inputs {
    pub sum: Digest,
    /// Differs if the same contents were written at another time.
    pub times: Digest,
    pub files: Vec<Input>,
    /// For each file, unless they are a shared list.
    digests: Vec<Digest>,
    /// The tasks whose temporary outputs are among them, but have been removed.
    pub removed: Vec<Id>,
    /// The positions of those that are not plain files.
    folders: Vec<usize>,
    samples: OnceCell<Vec<usize>>,
}

impl Inputs {
    fn add(&mut self, path: Bytes, stat: Stat) {
        self.times = self.times.plus(Digest::from(stat.mtime as u128));
        self.folders.extend((stat == Stat::default()).then_some(self.files.len()));
        self.files.push(Input { path, size: stat.size, mtime: stat.mtime });
    }

    pub fn folders(&self) -> impl Iterator<Item = &[u8]> {
        self.folders.iter().map(|position| &*self.files[*position].path)
    }

    /// One file for each folder that they, or the links among them, lie in.
    pub fn samples(&self) -> impl Iterator<Item = &Input> {
        let positions = self.samples.get_or_init(|| {
            let mut seen = FxHashSet::default();
            let folders = |file: &Input| {
                let path = as_path(&file.path);
                (path.with_file_name(""), path.canonicalize().ok().map(|real| real.with_file_name("")))
            };
            (0..self.files.len()).filter(|position| seen.insert(folders(&self.files[*position]))).collect()
        });
        positions.iter().map(|position| &self.files[*position])
    }
}

pub struct Input {
    pub path: Bytes,
    /// Both 0 for anything but a plain file.
    pub size: u64,
    pub mtime: i64,
}

pub struct Walk {
    pub fingerprint: Fingerprint,
    pub own: Inputs,
    /// Long lists, each with how it is written.
    pub shared: Vec<(Rc<Inputs>, String)>,
    holes: Vec<Value>,
}

/// What files hold, as far as this run has come.
#[derive(Default)]
pub struct Contents {
    /// By the position of each output in the plan. The default stamp: absent, or not known yet.
    outputs: Vec<Stamp>,
    /// Sources, and what lies in folders that are outputs.
    others: FxHashMap<Bytes, Stamp>,
    /// By barrier, and its generation.
    lists: FxHashMap<(Id, u8), Rc<Inputs>>,
    /// The files in each folder that is an output.
    folders: FxHashMap<Bytes, Rc<Inputs>>,
    /// By step.
    code: Vec<Option<Digest>>,
}

/// A script as it was written.
pub fn text_of(script: &Script) -> String {
    let holes = script.holes.iter().map(|hole| hole.span.text()).chain([""]);
    script.code.iter().zip(holes).flat_map(|(code, hole)| [code.as_str(), hole]).collect()
}

/// The part by which the ledger keeps the step's script.
pub fn script_part(fingerprint: &Fingerprint) -> Option<u32> {
    fingerprint.parts.first_chunk().copied().map(u32::from_le_bytes)
}

impl Contents {
    pub fn set_output(&mut self, position: usize, stamp: Stamp) {
        if self.outputs.len() <= position {
            self.outputs.resize(position + 1, Stamp::default());
        }
        self.outputs[position] = stamp;
    }

    pub fn set_folder(&mut self, folder: &Written) {
        let mut inside = Inputs { sum: Digest::of_pair(&folder.path, folder.stamp.content), ..Inputs::default() };
        for (path, stamp) in folder.files() {
            let path = Bytes::from(path.as_slice());
            self.others.insert(path.clone(), stamp);
            inside.add(path, stamp.stat);
        }
        self.folders.insert(folder.path.as_slice().into(), Rc::new(inside));
    }

    /// What a consumer's node must show of the folder, if it is an output.
    pub fn files_in(&self, folder: &[u8]) -> Option<Rc<Inputs>> {
        self.folders.get(folder).cloned()
    }

    /// For when files that were taken as settled may have changed.
    pub fn forget(&mut self, path: Option<&[u8]>) {
        self.lists.clear();
        path.map(|path| self.others.remove(path));
    }

    pub fn walk(&mut self, plan: &Plan, ledger: &mut Ledger, task: Id) -> Answer<Walk> {
        let settled = plan.settled(task)?;
        let survey = plan.survey(task, &settled.values)?;
        let root = &plan.root().absolute;
        let (mut whole, mut parts) = (Digester::default(), Vec::with_capacity(32));
        let mut add = |digest: Digest| {
            whole.digest(digest);
            parts.extend(digest.short().to_le_bytes());
        };
        add(self.code_of(plan, plan.step_of(task)));
        for hole in &survey.holes {
            add(plan.values.fingerprint(hole, root)?);
        }
        let mut software = Digest::default();
        for setting in SOFTWARE.into_iter().filter(|setting| !settled.values.get(*setting).is_none()) {
            let value = plan.values.fingerprint(settled.values.get(setting), root)?;
            software = software.plus(Digest::of_pair(setting.name().as_bytes(), value));
        }
        add(software);

        let (mut paths, mut shared) = (Vec::new(), Vec::<(Rc<Inputs>, String)>::new());
        for (part, span) in survey.parts {
            match part {
                Part::Path(path, how) => paths.push((path, how)),
                Part::Shared(list, how) => {
                    let inputs = self.list(plan, ledger, task, &list, how)?;
                    if !inputs.files.is_empty() && shared.iter().all(|(known, _)| known.sum != inputs.sum) {
                        shared.push((inputs, span.text().to_owned()));
                    }
                }
            }
        }
        let mut seen = FxHashSet::default();
        paths.sort_by_key(|(_, how)| !how.is_required());
        if paths.len() > 1 {
            paths.retain(|(path, _)| seen.insert(path.clone()));
        }
        let mut own = Inputs::default();
        self.add_inputs(plan, ledger, task, paths, &mut own)?;
        let digests = own.digests.iter().copied().chain(shared.iter().map(|(list, _)| list.sum));
        parts.extend(digests.clone().flat_map(|digest| digest.short().to_le_bytes()));
        whole.digest(digests.fold(Digest::default(), Digest::plus));
        Ok(Walk {
            fingerprint: Fingerprint { whole: whole.finish(), parts: parts.into() },
            own,
            shared,
            holes: survey.holes,
        })
    }

    fn code_of(&mut self, plan: &Plan, step: usize) -> Digest {
        self.code.resize(plan.workflow.steps.len(), None);
        *self.code[step].get_or_insert_with(|| {
            let script = &plan.workflow.steps[step].script;
            let mut digester = Digester::default();
            digester.bytes(script.interpreter.join("\0").as_bytes());
            script.code.iter().for_each(|code| _ = digester.bytes(code.as_bytes()));
            script.holes.iter().for_each(|hole| _ = digester.number(hole.place.is_some().into()));
            digester.finish()
        })
    }

    fn list(&mut self, plan: &Plan, ledger: &mut Ledger, task: Id, list: &List, how: Use) -> Answer<Rc<Inputs>> {
        let barrier = plan.barrier_of(list, how).map(|barrier| (barrier, plan.dag()[barrier].generation));
        if let Some(known) = barrier.and_then(|barrier| self.lists.get(&barrier)) {
            return Ok(known.clone());
        }
        let mut inputs = Inputs::default();
        for piece in list.items.chunks(4096) {
            self.add_inputs(plan, ledger, task, plan.paths_of(&List::new(piece.to_vec()), how)?, &mut inputs)?;
            inputs.digests.clear();
        }
        let inputs = Rc::new(inputs);
        // Only a list that further tasks wait on is worth its room.
        let is_shared = |(barrier, _): &(Id, u8)| {
            let dag = plan.dag();
            let mut dependents = dag.dependents(*barrier);
            std::iter::from_fn(|| dag.next_dependent(&mut dependents)).nth(1).is_some()
        };
        self.lists.extend(barrier.filter(is_shared).map(|barrier| (barrier, inputs.clone())));
        Ok(inputs)
    }

    fn add_inputs(
        &mut self,
        plan: &Plan,
        ledger: &mut Ledger,
        task: Id,
        paths: Vec<(Bytes, Use)>,
        inputs: &mut Inputs,
    ) -> Answer<()> {
        let outputs = plan.all_outputs();
        for (path, how) in paths {
            let writer = outputs.position(&path).map(|position| (position, &outputs.all()[position]));
            if writer.map_or(!how.is_required(), |(_, output)| output.task == task) {
                continue;
            }
            let (stamp, is_plain) = match writer {
                Some((position, output)) if output.path == path => {
                    (self.outputs.get(position).copied().unwrap_or_default(), !output.is_folder())
                }
                _ => self.other(plan, ledger, &path)?,
            };
            let digest = Digest::of_pair(&path, stamp.content);
            inputs.digests.push(digest);
            inputs.removed.extend(writer.filter(|(_, output)| plan.is_removed(output)).map(|(_, output)| output.task));
            inputs.sum = inputs.sum.plus(digest);
            inputs.add(path, if is_plain { stamp.stat } else { Stat::default() });
        }
        Ok(())
    }

    /// With whether it is a plain file.
    fn other(&mut self, plan: &Plan, ledger: &mut Ledger, path: &Bytes) -> Answer<(Stamp, bool)> {
        if let Some(known) = self.others.get(path) {
            return Ok((*known, known.stat.mtime != 0));
        }
        let Some(found) = plan.sources.get(path) else { return Ok((Stamp::default(), false)) };
        let stamp =
            if found.is_folder { stamp_of_folder(ledger, path) } else { stamp_of(ledger, path, found.stat, None) };
        let failure = |error| Diagnostic::new(format!("can't read the input {}: {}", path.as_bstr(), describe(&error)));
        let mut stamp = stamp.map_err(failure)?;
        if !found.is_plain {
            stamp.stat = Stat::default();
        }
        self.others.insert(path.clone(), stamp);
        Ok((stamp, found.is_plain))
    }
}

impl Walk {
    pub fn removed_producers(&self) -> Vec<Id> {
        self.shared.iter().map(|(list, _)| &**list).chain([&self.own]).flat_map(|it| &it.removed).copied().collect()
    }

    /// Whether the inputs are those that `old` was made with, whatever else differs.
    pub fn has_inputs_of(&self, old: &Fingerprint) -> bool {
        let (old, new) = (old.short_parts(), self.fingerprint.short_parts());
        let known: FxHashSet<&u32> = old.iter().collect();
        // Another script may have another number of holes, which hides whether an input was dropped.
        let is_none_dropped = old.first() != new.first() || old.len() == new.len();
        is_none_dropped && new[self.holes.len() + 2..].iter().all(|part| known.contains(part))
    }

    /// What differs from `old`, which is known to differ somewhere.
    pub fn difference(&self, old: &Fingerprint, script: &Script, ledger: &Ledger) -> Reason {
        let (old, new) = (old.short_parts(), self.fingerprint.short_parts());
        if old.first() != new.first() {
            let (was, is) = (old.first().and_then(|digest| ledger.scripts.get(digest)), text_of(script));
            return Reason::Script(was.and_then(|was| first_difference(was, &is)));
        }
        let fixed = script.holes.len() + 2;
        let differs = |position: usize| old.get(position) != new.get(position);
        if let Some((index, hole)) = script.holes.iter().enumerate().find(|(index, _)| differs(index + 1)) {
            return Reason::Value(hole.span.text().to_owned(), self.holes[index].to_string());
        }
        if differs(fixed - 1) {
            return Reason::Software;
        }
        let known: FxHashSet<&u32> = old.iter().skip(fixed).collect();
        let files = self.own.files.iter().map(|file| format!("its input {}", file.path.as_bstr()));
        let mut labels = files.chain(self.shared.iter().map(|(_, written)| format!("a file of {written}")));
        let changed =
            new[fixed..].iter().position(|part| !known.contains(part)).and_then(|position| labels.nth(position));
        Reason::Input(changed.unwrap_or_else(|| "the list of its inputs".to_owned()))
    }
}

fn first_difference(was: &str, is: &str) -> Option<(String, String)> {
    let count = was.lines().count().max(is.lines().count());
    let padded = |text| str::lines(text).chain(std::iter::repeat("")).take(count);
    let (was, is) = padded(was).zip(padded(is)).find(|(was, is)| was != is)?;
    Some((was.trim().to_owned(), is.trim().to_owned()))
}
