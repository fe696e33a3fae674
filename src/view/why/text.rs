//! An explanation as text, for people.

use flow_executors::units;

use super::{Explanation, LastAttempt, ListedFile, TaskDetails, TaskGroup};
use crate::view::{counted, harmless, quoted, roughly};

const MOST_LISTED: usize = 20;
const MOST_SCRIPT_LINES: usize = 60;
const LONGEST_SCRIPT_LINE: usize = 1000;

struct TextPage {
    lines: Vec<String>,
    shows_all: bool,
}

impl TextPage {
    fn list(&mut self, title: &str, items: impl ExactSizeIterator<Item = String>, most: usize) {
        let count = items.len();
        let most = if self.shows_all { count } else { most };
        self.lines.extend((count > 0).then(|| format!("\n{title}:")));
        self.lines.extend(items.take(most).map(|item| format!("  {item}")));
        self.lines.extend((count > most).then(|| format!("  and {} more; --all shows them", count - most)));
    }

    fn files(&mut self, title: &str, files: &[ListedFile]) {
        let line = |file: &ListedFile| {
            let writer = file.written_by.as_ref().map(|task| format!("  (from {task})")).unwrap_or_default();
            format!("{}{writer}{}", file.path, file.remark.map(|remark| format!("  ({remark})")).unwrap_or_default())
        };
        self.list(title, files.iter().map(line), MOST_LISTED);
    }

    fn attempt(&mut self, last: &LastAttempt) {
        let mut facts = format!("{}, at {}", last.outcome, last.started);
        if last.reason.is_some() {
            facts += &format!(", in {} and {}", roughly(last.seconds), units::size(last.peak_mem));
        }
        facts += &last.place.as_ref().map(|place| format!(", {place}")).unwrap_or_default();
        let mut lines = vec![facts];
        lines.extend(last.reason.as_ref().map(|reason| format!("it ran because {reason}")));
        lines.extend(last.command.clone());
        lines.extend(last.last_lines.iter().map(|line| format!("| {line}")));
        self.list(&format!("Last attempt, in run {}", last.run), lines.into_iter(), usize::MAX);
    }

    fn task(&mut self, task: &TaskDetails) {
        self.lines.extend(task.path.as_ref().map(|path| format!("{path} is an output of {}", task.task)));
        self.lines.push(format!("{} {}", task.task, task.status));
        self.lines.extend(task.notes.iter().map(|note| format!("  {note}")));
        if let Some(last) = &task.last_attempt {
            self.attempt(last);
        }
        self.files("Inputs", &task.inputs);
        self.files("Also depends on, since its script names them", &task.undeclared);
        self.list("After", task.after.iter().cloned(), MOST_LISTED);
        self.files("Outputs", &task.outputs);
        let longest = if self.shows_all { usize::MAX } else { LONGEST_SCRIPT_LINE };
        let lines = task.script.iter().flat_map(|script| script.trim_end().lines());
        let lines: Vec<String> = lines.map(|line| console::truncate_str(line, longest, " ...").into_owned()).collect();
        let title = if task.is_template { "Script, as written when it last ran" } else { "Script" };
        self.list(title, lines.into_iter(), MOST_SCRIPT_LINES);
    }

    fn groups(&mut self, groups: &[TaskGroup], known_after: Option<&[String]>) {
        let most = if self.shows_all { groups.len() } else { MOST_LISTED };
        for TaskGroup { status, tasks } in groups.iter().take(most) {
            self.lines.push(match &tasks[..] {
                [only] => format!("{only} {status}"),
                [first, others @ ..] => format!("{first}, like {}, {status}", counted(others.len() as u64, "other")),
                [] => continue,
            });
        }
        let rest: usize = groups.iter().skip(most).map(|group| group.tasks.len()).sum();
        self.lines.extend((rest > 0).then(|| format!("and {}; --all shows them", counted(rest as u64, "more task"))));
        let which = if groups.is_empty() { "The step's" } else { "Further" };
        self.lines.extend(known_after.map(|steps| format!("{which} tasks are known after {}.", steps.join(", "))));
        match groups.first().and_then(|group| group.tasks.first()) {
            Some(first) => self.lines.push(format!("For more, ask about one: flow why {}", quoted(first))),
            None if known_after.is_none() => self.lines.push("The step has no tasks.".to_owned()),
            None => {}
        }
    }
}

impl Explanation {
    pub fn text(&self, shows_all: bool) -> String {
        let mut page = TextPage { lines: Vec::new(), shows_all };
        match self {
            Self::Task(task) => page.task(task),
            Self::Tasks { groups, known_after } => page.groups(groups, known_after.as_deref()),
            Self::Source { path, exists, used_by } => {
                let absent = if *exists { "" } else { ", and is not there" };
                let unused = if used_by.is_empty() { ", and is not known to be the input of one" } else { "" };
                page.lines.push(format!("{path} is written by no task{absent}{unused}"));
                page.list("Used by", used_by.iter().cloned(), MOST_LISTED);
            }
        }
        page.lines.join("\n").lines().map(|line| harmless(line) + "\n").collect()
    }
}
