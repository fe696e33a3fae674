use std::path::Path;
use std::sync::{Arc, Mutex};

use flow_executors::batch::{Call, Reply, Runner};
use flow_executors::{Executor, JobRef, Layout, Resources, Submission, Unanswered};

pub const G: u64 = 1 << 30;

/// Answers each command with the newest reply that was given for the way it starts.
#[derive(Clone, Default)]
pub struct Scripted {
    replies: Arc<Mutex<Vec<(String, Reply)>>>,
    calls: Arc<Mutex<Vec<String>>>,
}

impl Scripted {
    pub fn on(&self, start: &str, reply: Reply) -> &Scripted {
        self.replies.lock().unwrap().push((start.into(), reply));
        self
    }

    /// The commands that were run since the last look.
    pub fn calls(&self) -> Vec<String> {
        std::mem::take(&mut self.calls.lock().unwrap())
    }
}

impl Runner for Scripted {
    fn run(&self, call: &Call) -> Result<Reply, Unanswered> {
        let line = call.line();
        self.calls.lock().unwrap().push(line.clone());
        let replies = self.replies.lock().unwrap();
        let reply = replies.iter().rev().find(|(start, _)| line.starts_with(start));
        reply.map(|(_, reply)| reply.clone()).ok_or(Unanswered(format!("no answer to {line}")))
    }
}

pub fn says(stdout: &str) -> Reply {
    Reply { stdout: stdout.into(), ..Reply::default() }
}

pub fn fails(code: i32, stderr: &str) -> Reply {
    Reply { code, stderr: stderr.into(), ..Reply::default() }
}

/// Each command of a transcript in `tests/fixtures`, with its reply.
pub fn transcript(name: &str) -> Vec<(String, Reply)> {
    let text = std::fs::read_to_string(format!("{}/tests/fixtures/{name}.txt", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let exchange = |block: &str| {
        let (command, rest) = block.split_once('\n')?;
        let (stdout, rest) = rest.split_once("--- stdout\n")?.1.split_once("--- stderr\n")?;
        let (stderr, rest) = rest.split_once("--- exit ")?;
        let code = rest.lines().next()?.parse().ok()?;
        Some((command.into(), Reply { stdout: stdout.into(), ..fails(code, stderr) }))
    };
    text.split("\n$ ").skip(1).map(|block| exchange(block).unwrap()).collect()
}

/// The last reply to a command that starts in this way.
pub fn recorded(name: &str, start: &str) -> Reply {
    transcript(name).into_iter().rfind(|(command, _)| command.starts_with(start)).expect(start).1
}

pub fn submission(folder: &Path, count: u32, resources: Resources) -> Submission {
    let command = vec!["flow".into(), "worker".into()];
    Submission { name: "job".into(), count, command, workdir: folder.into(), folder: folder.into(), resources }
}

pub fn job(id: &str, name: &str) -> JobRef {
    JobRef {
        id: id.into(),
        name: name.into(),
        index: 0,
        folder: "/nonexistent".into(),
        resources: Resources::default(),
    }
}

/// The elements of one submission.
pub fn array(ids: &[&str], name: &str) -> Vec<JobRef> {
    ids.iter().zip(0..).map(|(id, index)| JobRef { index, ..job(id, name) }).collect()
}

/// A job that has written `log`.
pub fn job_with_log(id: &str, folder: &Path, log: &str) -> JobRef {
    let job = JobRef { folder: folder.into(), ..job(id, "job") };
    std::fs::write(job.log(), log).unwrap();
    job
}

pub fn threaded() -> Resources {
    let (queue, account) = (Some("long".into()), Some("lab".into()));
    Resources { cores: 4, mem: Some(6 * G), walltime: Some(150 * 3600), queue, account, ..Resources::default() }
}

/// Six nodes of eight ranks, at 32G a node.
pub fn spread() -> Resources {
    let layout = Some(Layout { ranks: 48, nodes: 6, ranks_per_node: 8, threads: 1 });
    Resources { cores: 8, mem: Some(32 * G), layout, ..Resources::default() }
}

/// The script's directives, without their prefix, with ` | ` between them.
pub fn header(executor: &dyn Executor, count: u32, resources: Resources) -> String {
    let script = match executor.script(&submission(Path::new("/p"), count, resources)) {
        Ok(script) => script,
        Err(error) => return format!("{error:?}"),
    };
    let directives = script.lines().skip(1).take_while(|line| !line.starts_with("# "));
    directives.filter_map(|line| Some(line.split_once(' ')?.1)).collect::<Vec<_>>().join(" | ")
}

/// The name of the error's variant, or the ids.
pub fn submit(executor: &dyn Executor, count: u32) -> String {
    let folder = tempfile::tempdir().unwrap();
    match executor.submit(&submission(folder.path(), count, Resources::default())) {
        Ok(ids) => ids.join(" "),
        Err(error) => format!("{error:?}").split('(').next().unwrap().into(),
    }
}

pub fn eventually(what: &str, mut is_so: impl FnMut() -> bool) {
    for _ in 0..2000 {
        if is_so() {
            return;
        }
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    panic!("waited in vain until {what}");
}
