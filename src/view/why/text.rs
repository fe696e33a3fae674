//! An explanation as text, for people.

use flow_executors::units;

use super::seen::{SeenProgram, SeenUse, SideFileOrigin};
use super::{Explanation, LastAttempt, ListedFile, TaskDetails, TaskGroup};
use crate::view::table::lined_up;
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

    fn seen_inputs(&mut self, seen: &SeenUse) {
        self.files("Also depends on, since it was seen to read them", &seen.read);
        let wildcards = seen.wildcards.iter().map(|it| format!("{}  (matched {})", it.pattern, it.matches));
        self.list("Wildcards", wildcards, MOST_LISTED);
        self.list("Folders that it listed", seen.listed.iter().cloned(), MOST_LISTED);
        if self.shows_all {
            self.list("Looked for, and not found", seen.missing.iter().cloned(), MOST_LISTED);
        }
        self.list("Variables", seen.variables.iter().cloned(), MOST_LISTED);
    }

    fn software(&mut self, programs: &[SeenProgram]) {
        let row = |it: &SeenProgram| {
            let remarks = it.origin.as_deref().into_iter().chain(it.has_changed.then_some("changed since"));
            let place = remarks.fold(it.path.clone(), |text, remark| format!("{text}  ({remark})"));
            [&it.name, it.version.as_deref().unwrap_or("-"), &place].map(harmless).into()
        };
        let table = lined_up(&Vec::from_iter(programs.iter().map(row)), 0);
        self.list("Software", Vec::from_iter(table.lines().map(str::to_owned)).into_iter(), MOST_LISTED);
    }

    fn side_file(&mut self, path: &str, exists: bool, side: &SideFileOrigin) {
        let now = match (exists, side.is_edited) {
            (false, _) => ", and is not there",
            (true, true) => ", and was edited since",
            (true, false) => "",
        };
        self.lines.push(format!("{path} is a side file of the step {}{now}", side.step));
        self.lines.push(format!("  {} wrote it without declaring it", side.task.as_deref().unwrap_or("a task")));
        self.lines.extend(side.belongs_to.as_ref().map(|owner| format!("  it belongs to {owner}")));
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
        task.seen.iter().for_each(|seen| self.seen_inputs(seen));
        self.list("After", task.after.iter().cloned(), MOST_LISTED);
        self.files("Outputs", &task.outputs);
        if let Some(seen) = &task.seen {
            self.files("Side files that it wrote", &seen.side_files);
            self.software(&seen.software);
            self.list(
                "Not watched, so what these programs read is not known",
                seen.unwatched.iter().cloned(),
                MOST_LISTED,
            );
        }
        self.lines.extend(task.not_watched.map(|why| format!("\nNot watched: {why}")));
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
            Self::Source { path, exists, used_by, side_file: Some(side) } => {
                page.side_file(path, *exists, side);
                page.list("Used by", used_by.iter().cloned(), MOST_LISTED);
            }
            Self::Source { path, exists, used_by, side_file: None } => {
                let absent = if *exists { "" } else { ", and is not there" };
                let unused = if used_by.is_empty() { ", and is not known to be the input of one" } else { "" };
                page.lines.push(format!("{path} is written by no task{absent}{unused}"));
                page.list("Used by", used_by.iter().cloned(), MOST_LISTED);
            }
        }
        page.lines.join("\n").lines().map(|line| harmless(line) + "\n").collect()
    }
}
