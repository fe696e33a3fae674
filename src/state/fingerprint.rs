//! A task's fingerprint, and what to say when it has changed. One walk gives both.

use std::cell::RefCell;
use std::fmt;
use std::rc::Rc;

use bstr::{BString, ByteSlice};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Ledger;
use super::contents::{Contents, Inputs};
use crate::lang::eval::Answer;
use crate::lang::{Bytes, Id, Script, Setting, Span, Value};
use crate::plan::{Part, Plan, Rendered, Use};
use crate::record::{Digest, Digester, Fingerprint, Outcome, TaskResult};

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
    /// The placeholder as it is written, and its value now.
    Value(String, String),
    Software,
    RunRequest,
    Input(String),
    /// An input changed while the task ran.
    Disturbed(BString),
    TempNeeded,
    /// It may turn out to be up to date, once a job has read this large file.
    Touched(BString),
}

impl Reason {
    /// Whether it is of the kind that `--keep` overrules.
    pub fn is_change(&self) -> bool {
        use Reason::*;
        matches!(self, Script(_) | Value(..) | Software | RunRequest | Input(_) | Disturbed(_))
    }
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
            Self::Value(placeholder, value) => write!(f, "{placeholder} changed, and is now {value}"),
            Self::Software => f.write_str("its software changed"),
            Self::RunRequest => f.write_str("`setup` in the config changed"),
            Self::Input(what) => write!(f, "{what} changed"),
            Self::Disturbed(path) => write!(f, "{path} changed while it ran"),
            Self::Touched(path) => write!(f, "{path} was touched; a job reads it first, to see whether it has changed"),
            Self::TempNeeded => f.write_str("a task that must run needs its temporary output"),
        }
    }
}

pub struct Walk {
    pub fingerprint: Fingerprint,
    /// The fingerprint as format 1 had it, and what has been added to that since.
    pub halves: [Digest; 2],
    /// First the files that format 1 counted, then the others.
    pub own: [Inputs; 2],
    /// Long lists, each with how it is written.
    pub shared: Vec<(Rc<Inputs>, String)>,
    placeholders: Vec<Value>,
    /// What each of the fingerprint's further parts stands for.
    further: Vec<Further>,
}

enum Further {
    RunRequest,
    Branches(Span),
    File(Bytes),
    List(Span),
    /// See [`Inputs::further_sum`].
    Folders,
}

/// Works out fingerprints.
#[derive(Default)]
pub struct Walker {
    pub contents: Contents,
    /// By step.
    code: Vec<Option<Digest>>,
    services: RefCell<FxHashMap<Id, Rc<[Id]>>>,
}

/// A script as it was written.
pub fn text_of(script: &Script) -> String {
    let placeholders = script.placeholders.iter().map(|placeholder| placeholder.span.text()).chain([""]);
    script.code.iter().zip(placeholders).flat_map(|(code, placeholder)| [code.as_str(), placeholder]).collect()
}

/// The keys by which the ledger may keep the script of a task of `step`. Scripts that differ only within their placeholders
/// have one digest, so the step's name is a part of the first. The second is that of format 1.
pub fn script_keys(fingerprint: &Fingerprint, step: &str) -> impl Iterator<Item = u32> + use<> {
    let (code, name) = (fingerprint.parts.first_chunk().copied().map(u32::from_le_bytes), Digest::of(step.as_bytes()));
    code.into_iter().flat_map(move |code| [code ^ name.short(), code])
}

impl Walker {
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
        for placeholder in &survey.placeholders {
            add(plan.values.fingerprint(placeholder, root)?);
        }
        let mut software = Digest::default();
        for setting in SOFTWARE.into_iter().filter(|setting| !settled.values.get(*setting).is_none()) {
            let value = plan.values.fingerprint(settled.values.get(setting), root)?;
            software = software.plus(Digest::of_pair(setting.name().as_bytes(), value));
        }
        add(software);

        let (mut shared, mut seen) = (Vec::<(Rc<Inputs>, Span)>::new(), FxHashSet::default());
        let mut take = |parts: Vec<(Part, &Span)>| -> Answer<(Inputs, usize)> {
            let (mut paths, mut own) = (Vec::new(), Inputs::default());
            for (part, span) in parts {
                match part {
                    Part::Path(path, how) => paths.push((path, how)),
                    Part::Shared(list, how) => {
                        let inputs = self.contents.list(plan, ledger, task, &list, how)?;
                        if !inputs.files.is_empty() && shared.iter().all(|(known, _)| known.sum != inputs.sum) {
                            shared.push((inputs, span.clone()));
                        }
                    }
                }
            }
            paths.sort_by_key(|(_, how)| (!how.is_required(), *how == Use::Mention));
            paths.retain(|(path, _)| seen.insert(path.clone()));
            self.contents.add_inputs(plan, ledger, task, paths, &mut own)?;
            Ok((own, shared.len()))
        };
        let (own, first_lists) = take(survey.parts)?;
        let mut further_parts = survey.further_parts;
        // Its users' fingerprints are made before it has run, and so before a worker has said which files it names.
        if settled.needs.is_service {
            let Rendered { script, words, .. } = plan.render(task, &settled.needs, 1, b"")?;
            let is_read = |word: &&[u8]| script.only_reads(word) && plan.all_outputs().covering(word).is_none();
            let read = words.split_str("\0").filter(|word| !word.is_empty()).filter(is_read);
            further_parts
                .extend(read.map(|word| (Part::Path(word.into(), Use::Possible), &plan.values.step_of(task).span)));
        }
        let (mut further_own, _) = take(further_parts)?;
        if !plan.values.step_of(task).after.is_empty() && plan.has_services() {
            self.services_of(plan, task).iter().for_each(|it| self.contents.add_service(plan, *it, &mut further_own));
        }
        let (lists, further_lists) = shared.split_at(first_lists);
        let digests = own.digests.iter().copied().chain(lists.iter().map(|(list, _)| list.sum));
        parts.extend(digests.clone().flat_map(|digest| digest.short().to_le_bytes()));
        whole.digest(digests.fold(Digest::default(), Digest::plus));

        let all = shared.iter().map(|(list, _)| &**list).chain([&own, &further_own]);
        let folders = all.map(|inputs| inputs.further_sum).fold(Digest::default(), Digest::plus);
        let setup = plan.pools.config.setup.as_deref().map(digest_of_setup).unwrap_or_default();
        let mut further = vec![(setup, Further::RunRequest), (folders, Further::Folders)];
        further.extend(survey.branches.into_iter().map(|(digest, span)| (digest, Further::Branches(span.clone()))));
        let files = further_own.digests.iter().zip(&further_own.files);
        further.extend(files.map(|(digest, file)| (*digest, Further::File(file.path.clone()))));
        further.extend(further_lists.iter().map(|(list, span)| (list.sum, Further::List(span.clone()))));
        let mut second = Digester::default();
        further.iter().for_each(|(digest, _)| _ = second.digest(*digest));

        let halves = [whole.finish(), second.finish()];
        let further_parts = Some(further.iter().map(|(digest, _)| digest.short()).collect());
        Ok(Walk {
            fingerprint: Fingerprint { whole: halves[0].plus(halves[1]), parts: parts.into(), further_parts },
            halves,
            own: [own, further_own],
            shared: shared.into_iter().map(|(list, span)| (list, span.text().to_owned())).collect(),
            placeholders: survey.placeholders,
            further: further.into_iter().map(|(_, what)| what).collect(),
        })
    }

    pub fn services_of(&self, plan: &Plan, task: Id) -> Rc<[Id]> {
        plan.services_of(task, &mut self.services.borrow_mut())
    }

    fn code_of(&mut self, plan: &Plan, step: usize) -> Digest {
        self.code.resize(plan.workflow.steps.len(), None);
        *self.code[step].get_or_insert_with(|| {
            let script = &plan.workflow.steps[step].script;
            let mut digester = Digester::default();
            digester.bytes(script.interpreter.join("\0").as_bytes());
            script.code.iter().for_each(|code| _ = digester.bytes(code.as_bytes()));
            script.placeholders.iter().for_each(|placeholder| _ = digester.number(placeholder.place.is_some().into()));
            digester.finish()
        })
    }
}

/// Comments and blank lines do nothing, unless they may lie in a quoted text or a here-document.
fn digest_of_setup(setup: &str) -> Digest {
    let lines = || setup.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
    if lines().any(|line| line.contains("<<") || shlex::split(line).is_none()) {
        return Digest::of(setup.as_bytes());
    }
    lines().fold(Digest::default(), |digest, line| Digest::of_pair(line.as_bytes(), digest))
}

impl Walk {
    pub fn inputs(&self) -> impl Iterator<Item = &Inputs> {
        self.own.iter().chain(self.shared.iter().map(|(list, _)| &**list))
    }

    pub fn removed_producers(&self) -> Vec<Id> {
        self.inputs().flat_map(|it| &it.removed).copied().collect()
    }

    pub fn first_archived(&self) -> Option<&Bytes> {
        self.inputs().find_map(|inputs| inputs.archived.first())
    }

    /// Of a result from format 1, only what that format recorded can be compared.
    pub fn matches(&self, old: &Fingerprint) -> bool {
        old.whole == if old.is_format_1() { self.halves[0] } else { self.fingerprint.whole }
    }

    /// What differs from `record`, which is known to differ somewhere.
    pub fn difference(&self, record: &TaskResult, script: &Script, ledger: &Ledger) -> Reason {
        let old = &record.fingerprint;
        let further = old.further_parts.as_deref().and_then(|old| self.further_difference(old));
        let (old, new) = (old.short_parts(), self.fingerprint.short_parts());
        if old.first() != new.first() {
            let (was, is) = (ledger.script_of(&record.fingerprint, record.step()), text_of(script));
            return Reason::Script(was.and_then(|was| first_difference(was, &is)));
        }
        let fixed = script.placeholders.len() + 2;
        let differs = |position: usize| old.get(position) != new.get(position);
        if let Some((index, placeholder)) = script.placeholders.iter().enumerate().find(|(index, _)| differs(index + 1))
        {
            return Reason::Value(placeholder.span.text().to_owned(), self.placeholders[index].to_string());
        }
        if differs(fixed - 1) {
            return Reason::Software;
        }
        let known: FxHashSet<&u32> = old.iter().skip(fixed).collect();
        let files = self.own[0].files.iter().map(|file| format!("its input {}", file.path.as_bstr()));
        let mut labels = files.chain(self.shared.iter().map(|(_, written)| format!("a file of {written}")));
        let changed =
            new[fixed..].iter().position(|part| !known.contains(part)).and_then(|position| labels.nth(position));
        changed.map(Reason::Input).or(further).unwrap_or_else(|| Reason::Input("the list of its inputs".to_owned()))
    }

    fn further_difference(&self, old: &[u32]) -> Option<Reason> {
        let new = self.fingerprint.further_parts.iter().flatten();
        let position = new.enumerate().position(|(position, part)| old.get(position) != Some(part))?;
        Some(Reason::Input(match &self.further[position] {
            Further::RunRequest => return Some(Reason::RunRequest),
            Further::Branches(placeholder) => format!("a part of {}", placeholder.text()),
            Further::File(path) => format!("its input {}", path.as_bstr()),
            Further::List(written) => format!("a file of {}", written.text()),
            Further::Folders => "a folder or a service that it uses".to_owned(),
        }))
    }
}

fn first_difference(was: &str, is: &str) -> Option<(String, String)> {
    let count = was.lines().count().max(is.lines().count());
    let padded = |text| str::lines(text).chain(std::iter::repeat("")).take(count);
    let (was, is) = padded(was).zip(padded(is)).find(|(was, is)| was != is)?;
    Some((was.trim().to_owned(), is.trim().to_owned()))
}
