//! One seed: a project that is edited and run in rounds, and the checks on each run.

use std::collections::BTreeSet;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::{fs, mem};

use fastrand::Rng;
use tempfile::TempDir;

use super::features::Feature;
use super::files;
use super::model::{Model, Task};
use super::text::{FAILING, Form};
use crate::common::{Project, Ran, Running};

const ROUNDS: usize = 6;
const TOO_EARLY: &str = "before that was ready";

pub struct Case {
    pub random: Rng,
    pub model: Model,
    pub project: Project,
    /// What the edits since the last whole run have reached directly.
    pub touched: BTreeSet<Task>,
    seen: BTreeSet<Feature>,
    /// The tasks of the last run from scratch. Only it shows which parts there are.
    real_tasks: Vec<String>,
    far_away: Option<TempDir>,
    places: u32,
    round: usize,
    /// The step whose tasks fail.
    failing: Option<usize>,
    /// Shown if the seed fails.
    story: Vec<String>,
}

impl Case {
    pub fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let (model, project) = (Model::random(&mut random), Project::empty());
        let far_away = files::other_file_system().map(|it| TempDir::with_prefix_in("flow-test-", it).unwrap());
        let (touched, story) = (model.tasks().into_iter().collect(), vec![format!("seed {seed}")]);
        Self {
            random,
            model,
            project,
            touched,
            seen: [].into(),
            real_tasks: vec![],
            far_away,
            places: 0,
            round: 0,
            failing: None,
            story,
        }
    }

    pub fn check(mut self) -> BTreeSet<Feature> {
        if self.random.u8(..3) == 0 {
            let place = self.new_place();
            fs::create_dir(&place).and_then(|()| symlink(&place, self.project.path("out"))).unwrap();
            self.note(Feature::ResultsBehindLink);
        }
        for round in 0..ROUNDS {
            self.round = round;
            self.tell(format!("round {round}"));
            if round > 0 {
                self.edit();
            }
            let mut afresh = self.run_afresh();
            if self.random.u8(..3) == 0 {
                let failed = self.stumble(&afresh);
                let row = self.model.samples.iter().position(|it| failed.iter().any(|task| task.sample == Some(it.id)));
                if self.random.bool() && row.is_some_and(|row| self.drop_row(row)) {
                    self.note(Feature::HalfOutputOfDroppedRow);
                    afresh = self.run_afresh();
                }
            }
            self.run_and_compare(&afresh);
        }
        mem::take(&mut self.seen)
    }

    pub fn tell(&mut self, line: String) {
        self.story.push(line);
    }

    pub fn note(&mut self, feature: Feature) {
        self.tell(format!("  {feature:?}"));
        self.seen.insert(feature);
    }

    /// A free path outside the project, and half of the time on another file system.
    pub fn new_place(&mut self) -> PathBuf {
        self.places += 1;
        let is_far = self.random.bool();
        let folder = self.far_away.as_ref().filter(|_| is_far).map_or(self.project.path(".."), |it| it.path().into());
        self.tell(format!("  place{} is in {}", self.places, folder.display()));
        folder.join(format!("place{}", self.places))
    }

    pub fn flow(&mut self, arguments: &str) -> Ran {
        let ran = self.flow_in(&self.project, arguments);
        self.tell(format!("  flow {arguments}: status {}", ran.status));
        if ran.text().contains(TOO_EARLY) {
            self.note(Feature::LookedTooEarly);
        }
        if ran.status != 0 || ran.text().contains(TOO_EARLY) {
            self.story.extend(ran.text().lines().map(|line| format!("      {line}")));
        }
        ran
    }

    fn flow_in(&self, project: &Project, arguments: &str) -> Ran {
        let mut command = project.command(arguments);
        command.env("FLAVOUR", self.model.flavour()).envs(self.failing.map(|step| (FAILING, step.to_string())));
        Running::start(command).wait()
    }

    pub fn workflow(&self) -> String {
        format!("w.flow --p {}", self.model.param)
    }

    /// A run in which one step fails halfway. Gives the tasks that did.
    fn stumble(&mut self, afresh: &Project) -> Vec<Task> {
        let step = self.random.usize(..self.model.steps.len());
        self.tell(format!("  s{step} fails"));
        self.project.write("fail/none", "");
        self.failing = Some(step);
        let stumbled = self.run(afresh);
        self.failing = None;
        assert!(stumbled.status <= 1, "{}", stumbled.text());
        let names = self.project.bash("cat fail/*; rm -r fail").succeeds().stdout;
        let names: Vec<String> = names.lines().map(Into::into).collect();
        let failed: Vec<Task> = self.model.tasks().into_iter().filter(|it| names.contains(&it.name())).collect();
        for task in &failed {
            let places = [".flow/partial/out", "out/.flow/partial"].map(|it| format!("{it}/{}.partial", task.name()));
            assert!(!self.project.exists(task.output()), "half of {} is still there", task.output());
            assert!(places.iter().any(|place| self.project.exists(place)), "there is none of {places:?}");
            self.note(Feature::HalfOutput);
        }
        failed
    }

    fn run_and_compare(&mut self, afresh: &Project) {
        let old_indexes = files::indexes(&self.project);
        self.run(afresh).succeeds();
        for (path, now) in files::indexes(&self.project) {
            if old_indexes.get(&path).is_some_and(|old| *old != now) {
                let is_output = path.starts_with("out/");
                self.note(if is_output { Feature::IndexOfOutputRenewed } else { Feature::IndexOfSourceRenewed });
            }
        }
        self.flow(&format!("run {}", self.workflow())).succeeds().says("nothing ran");
        assert_eq!(self.project.take_ran(), crate::NOTHING);
        let [results, expected] = [&self.project, afresh].map(|it| files::results(&self.model, it, &self.real_tasks));
        assert!(expected.values().all(Option::is_some), "a run from scratch gave {expected:?}");
        assert_eq!(results, expected);
        // A lossy gather could hide that it took too much.
        for task in self.model.tasks().into_iter().filter(|task| self.real_tasks.contains(&task.name())) {
            for (step, _) in self.model.steps[task.step].reads.iter().filter(|it| it.1.takes_folder()) {
                let names = files::names_in(&self.project.path(format!("out/s{step}")));
                let is_stray = |name: &&String| !self.real_tasks.contains(&format!("s{step}/{name}"));
                assert_eq!(names.iter().find(is_stray), None, "it was gathered from out/s{step}");
            }
        }
        self.touched.clear();
        if self.model.samples.iter().any(|sample| sample.is_archived) {
            self.note(Feature::RanWithoutSource);
        }
        if self.far_away.as_ref().is_some_and(|far| self.results_folder().starts_with(far)) {
            self.note(Feature::ResultsOnOtherFileSystem);
        }
    }

    pub fn results_folder(&self) -> PathBuf {
        self.project.path("out").canonicalize().unwrap()
    }

    fn run_afresh(&mut self) -> Project {
        let afresh = Project::empty();
        files::write(&self.model, &afresh, Form::FullyDeclared);
        self.model.samples.iter().for_each(|sample| _ = afresh.write(sample.path(), sample.content.to_string()));
        self.flow_in(&afresh, &format!("run {}", self.workflow())).succeeds();
        let before = mem::replace(&mut self.real_tasks, afresh.take_ran());
        for task in self.model.tasks_where(|step| step.fans_out) {
            let maker = Task { step: task.step - 1, part: None, ..task };
            match [&before, &self.real_tasks].map(|names| names.contains(&task.name())) {
                [false, true] if before.contains(&maker.name()) => self.note(Feature::PartsGrew),
                [true, false] => self.note(Feature::PartsShrank),
                _ => {}
            }
        }
        afresh
    }

    /// Runs the workflow, and does what a user would about each refusal that is justified.
    fn run(&mut self, afresh: &Project) -> Ran {
        let allowed = self.model.may_run(&self.touched);
        // Each step may bring a refusal to light, and so may the sources.
        for _ in 0..self.model.steps.len() + 2 {
            files::write(&self.model, &self.project, Form::AsModelled);
            let ran = self.flow(&format!("run {}", self.workflow()));
            let names = self.project.take_ran();
            self.tell(format!("  ran {}", names.join(" ")));
            assert!(ran.status != 2 || names.is_empty(), "a refused run ran tasks");
            for name in names {
                let task = allowed.iter().find(|task| task.name() == name).unwrap_or_else(|| panic!("{name} ran"));
                if self.round > 0 {
                    self.seen.extend(self.model.features_of(task.step));
                }
            }
            if ran.status == 0 {
                return ran;
            } else if ran.text().contains("no longer makes") {
                self.clean(&ran, afresh);
            } else if allowed.iter().any(|task| self.is_for_want_of_source(&ran, *task)) {
                self.note(Feature::SourceNeeded);
                self.model.samples.iter_mut().for_each(|sample| sample.is_archived = false);
            } else {
                return ran;
            }
        }
        panic!("the refusals don't end");
    }

    fn is_for_want_of_source(&self, ran: &Ran, task: Task) -> bool {
        let text = ran.text();
        self.model.lacks_source(task) && text.contains("does not exist, and no step writes it")
            || self.model.lacks_source_unawares(task) && text.contains("No such file")
    }

    fn clean(&mut self, refused: &Ran, afresh: &Project) {
        let text = refused.text();
        assert!(refused.status <= 2, "{text}");
        let named = text.lines().filter_map(|line| line.split_once(" is left from ")?.0.rsplit(' ').next());
        let named: Vec<&str> = named.collect();
        assert!(!named.is_empty(), "the refusal names no file");
        for path in &named {
            let is_made = afresh.exists(path) || self.real_tasks.iter().any(|name| *path == format!("out/{name}"));
            assert!(!is_made, "the workflow still makes {path}");
        }
        let kinds = [
            ("the folder ", Feature::FolderGatherRefused),
            ("the pattern ", Feature::GlobGatherRefused),
            ("this step uses ", Feature::UndeclaredGatherRefused),
        ];
        kinds.into_iter().filter(|(words, _)| text.contains(words)).for_each(|(_, feature)| self.note(feature));
        if refused.status == 1 {
            self.note(Feature::RefusedDuringRun);
        }
        let cleaned = self.flow(&format!("clean --unused {} --yes --json", self.workflow())).json();
        for kept in cleaned["kept"].as_array().unwrap() {
            self.tell(format!("  kept {kept}"));
            // Such a link or edit is the user's own work, so flow leaves it to the user.
            if kept["why"] == "moved, and linked back" || kept["why"] == "edited since" {
                self.project.remove(kept["path"].as_str().unwrap());
            }
        }
        named.iter().for_each(|path| assert!(!self.project.exists(path), "{path} was not cleaned away"));
    }
}

impl Drop for Case {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.far_away.iter_mut().for_each(|folder| folder.disable_cleanup(true));
            eprintln!("{}", self.story.join("\n"));
        }
    }
}
