//! What a user does between runs. Each edit notes the tasks that it touches directly.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use super::case::Case;
use super::features::Feature;
use super::files::{self, LARGE, MOST_MATCHES};
use super::model::{EXTRAS, Extra, Product, Sample, Step, Task};

const BY_HAND: &str = "edited\n";

impl Case {
    /// All that happens between two rounds.
    pub fn edit(&mut self) {
        let archived = self.model.samples.iter_mut().find(|sample| sample.is_archived);
        if let Some(sample) = archived.filter(|_| self.random.bool()) {
            sample.is_archived = false;
            self.note(Feature::SourceBroughtBack);
        }
        (0..self.random.u8(1..4)).for_each(|_| self.edit_once());
    }

    fn edit_once(&mut self) {
        if self.model.steps.iter().any(|step| step.uses_large) && self.random.bool() {
            return self.edit_large();
        }
        let (step, row) = (self.random.usize(..self.model.steps.len()), self.random.usize(..self.model.samples.len()));
        match self.random.u8(..32) {
            0 | 1 => {
                self.model.param += 1;
                self.touch(Feature::ParamChanged, self.model.tasks_where(|step| step.uses_param));
                self.touch(Feature::ParamInBranchChanged, self.model.tasks_where(|it| it.uses_param && it.branches));
            }
            2 | 3 => {
                self.model.steps[step].version += 1;
                self.touch(Feature::ScriptChanged, self.model.tasks_of(step));
            }
            4 | 5 => {
                let sample = &mut self.model.samples[row];
                (sample.content, sample.is_archived) = (sample.content + 1, false);
                let task = Task { step: 0, sample: Some(sample.id), part: None };
                self.touch(Feature::SourceChanged, vec![task]);
            }
            6 => {
                let id = self.random.u32(10..u32::MAX);
                self.model.samples.insert(row, Sample::new(id));
                let own = self.model.tasks().into_iter().filter(|task| task.sample == Some(id));
                self.touch(Feature::RowAdded, own.chain(self.model.gathers()).collect());
            }
            7 | 8 => _ = self.drop_row(row),
            9 => {
                self.random.shuffle(&mut self.model.samples);
                self.touch(Feature::RowsShuffled, self.model.gathers());
            }
            10 => {
                self.model.setup += 1;
                self.touch(Feature::SetupChanged, self.model.tasks());
            }
            11 => {
                self.model.steps[step].hours += 1;
                self.note(Feature::ResourceChanged);
            }
            12 => self.toggle_empty_folder(),
            13 | 14 => self.remove_output(),
            15..=17 => self.edit_then_remove(),
            18 | 19 => self.move_output(),
            20 => self.move_results(),
            21 => self.debug(),
            22..=28 => self.edit_extra(),
            29 => {
                let own = &mut self.model.steps[step];
                if own.reads.iter().any(|read| !read.1.is_declared()) || !own.extras.is_empty() {
                    own.declares_all ^= true;
                    self.touch(Feature::DeclarationsChanged, self.model.tasks_of(step));
                }
            }
            _ => self.archive(row),
        }
    }

    fn edit_extra(&mut self) {
        // Mostly one that is in use. A wildcard can change in more ways than the others.
        let weighted = |extra: &Extra| [*extra].repeat(if *extra == Extra::Wildcard { 8 } else { 4 });
        let used = self.model.steps.iter().flat_map(|step| &step.extras).flat_map(weighted);
        let extra = self.random.choice(Vec::from_iter(used.chain(EXTRAS))).unwrap();
        let users = self.model.tasks_where(|step| step.extras.contains(&extra));
        if extra == Extra::Wildcard && self.random.u8(..3) > 0 {
            let (name, names) = (self.random.u8(..MOST_MATCHES), &mut self.model.extra_files);
            let was_there = names.remove(&name);
            names.extend((!was_there).then_some(name));
            return self.touch(if was_there { Feature::MatchRemoved } else { Feature::MatchAdded }, users);
        }
        self.model.extra_versions[extra as usize] += 1;
        let feature = match extra {
            Extra::File => Feature::ExtraFileChanged,
            Extra::Wildcard => Feature::MatchChanged,
            Extra::Tool => Feature::ToolChanged,
            Extra::Variable => Feature::VariableChanged,
        };
        self.touch(feature, users);
    }

    fn touch(&mut self, feature: Feature, tasks: Vec<Task>) {
        if !tasks.is_empty() {
            self.note(feature);
            self.tell(format!("    touches {}", Vec::from_iter(tasks.iter().map(|task| task.name())).join(" ")));
        }
        self.touched.extend(tasks);
    }

    /// A task whose output is there.
    fn pick(&mut self, holds: impl Fn(&Step) -> bool) -> Option<Task> {
        // The order is drawn first, so that the draws don't depend on what is on disk.
        let mut tasks = self.model.tasks_where(|step| !step.is_service() && holds(step));
        self.random.shuffle(&mut tasks);
        let task = tasks.into_iter().find(|task| self.project.path(task.output()).exists())?;
        self.tell(format!("  picked {}", task.output()));
        Some(task)
    }

    /// The last row stays.
    pub fn drop_row(&mut self, row: usize) -> bool {
        let may_drop = self.model.samples.len() > 1;
        if may_drop {
            let id = self.model.samples.remove(row).id;
            self.tell(format!("  dropped {id}"));
            self.touch(Feature::RowDropped, self.model.gathers());
        }
        may_drop
    }

    fn toggle_empty_folder(&mut self) {
        let name = self.random.u8(..2);
        if !self.model.empty_folders.insert(name) {
            self.model.empty_folders.remove(&name);
            let _ = fs::remove_dir(self.project.path(format!("refs/{name}")));
        }
        self.touch(Feature::EmptyFolderInSource, self.model.tasks_where(|step| step.uses_source_folder));
    }

    fn remove_output(&mut self) {
        let Some(task) = self.pick(|_| true) else { return };
        let only_subfolder = self.random.bool() && self.model.steps[task.step].product == Product::Folder;
        if only_subfolder {
            (0..2).for_each(|side| _ = fs::remove_dir(self.project.path(format!("{}/empty{side}", task.output()))));
            self.touch(Feature::EmptyFolderOfOutputRemoved, vec![task]);
        } else {
            self.project.remove(&task.output());
            self.touch(Feature::OutputRemoved, vec![task]);
        }
    }

    /// An edit survives a run, even one that is forced. Once it is gone, so must be all that was made from it.
    fn edit_then_remove(&mut self) {
        let Some(task) = self.pick(|_| true) else { return };
        let (step, output) = (&self.model.steps[task.step], task.output());
        let path = if step.product == Product::Folder { format!("{output}/p0") } else { output.clone() };
        if !self.project.exists(&path) {
            return;
        }
        // Writing through a link would edit its input, so that is replaced, as `sed -i` does.
        let own = self.project.path(&path).symlink_metadata().unwrap();
        if step.is_link() && (own.is_symlink() || own.nlink() > 1) {
            self.project.remove(&path).write(&path, "");
        }
        if self.random.bool() {
            let results = self.results_folder();
            self.shell(&format!("cp -al '{0}' \"$(mktemp -d '{0}.XXXX')\"", results.display()));
            self.note(Feature::EditedAfterSnapshot);
        }
        self.project.write(&path, BY_HAND);
        self.touch(Feature::OutputEdited, vec![task]);

        let is_forced = self.random.bool();
        let ran = self.flow(&if is_forced { format!("resume --force s{}", task.step) } else { "resume".into() });
        assert_eq!(files::content(&self.project.path(&path)).as_deref(), Some(BY_HAND), "the edit of {path} is lost");
        let text = ran.text();
        let lacks_source = self.model.samples.iter().any(|sample| !self.project.exists(sample.path()));
        let is_explained = text.contains("would replace") || text.contains("no longer makes") || lacks_source;
        assert!(ran.status == 0 || is_explained, "{text}");
        if text.contains(&format!("would replace {path}")) {
            self.note(Feature::EditDefended);
        }
        self.project.remove(&output).take_ran();
        // The edit went into its hard links too, and flow had no chance to make those again.
        for link in self.model.tasks_where(|step| step.product == Product::HardLink && ran.status != 0) {
            if files::content(&self.project.path(link.output())).as_deref() == Some(BY_HAND) {
                self.project.remove(&link.output());
            }
        }
    }

    fn shell(&mut self, script: &str) {
        self.tell(format!("  {script}"));
        self.project.bash(script).succeeds();
    }

    fn move_and_link_back(&mut self, path: &str) {
        let (place, real) = (self.new_place(), self.project.path(path).canonicalize().unwrap());
        self.shell(&format!("mv '{}' '{1}'; ln -sfn '{1}' {path}", real.display(), place.display()));
    }

    fn move_output(&mut self) {
        let Some(task) = self.pick(|step| !step.is_symlink()) else { return };
        let path = self.project.path(task.output());
        if !path.is_symlink() {
            self.move_and_link_back(&task.output());
            self.note(if path.is_dir() { Feature::FolderMoved } else { Feature::FileMoved });
        }
    }

    fn move_results(&mut self) {
        let links = self.model.tasks_where(|step| step.is_symlink());
        self.move_and_link_back("out");
        self.note(Feature::ResultsMoved);
        // A relative link that leads out of the folder breaks, and so do the links to it.
        let is_broken = |task: &Task| self.project.exists(task.output()) && !self.project.path(task.output()).exists();
        let broken: Vec<Task> = links.into_iter().filter(is_broken).collect();
        self.touched.extend(broken);
    }

    /// A trial writes something else than a run would, and must leave no trace.
    fn debug(&mut self) {
        let Some(task) = self.pick(|_| true) else { return };
        let (path, before) = (task.output(), files::content(&self.project.path(task.output())));
        let ran = self.project.bash(&format!("TRIAL=yes FLAVOUR={} flow debug {path} --run", self.model.flavour()));
        self.tell(format!("  flow debug {path} --run: {}", ran.text()));
        assert!(ran.status <= 2, "{}", ran.text());
        assert_eq!(files::content(&self.project.path(&path)), before, "debugging changed {path}");
        self.project.take_ran();
        if ran.status == 0 {
            let places = [".flow/debug/out", "out/.flow/debug"].map(|it| format!("{it}/{}.debug", task.name()));
            assert!(places.iter().any(|place| self.project.exists(place)), "there is none of {places:?}");
            self.note(Feature::Debugged);
        }
    }

    fn archive(&mut self, row: usize) {
        let sample = &mut self.model.samples[row];
        let path = sample.path();
        // Flow can't know of a change that it has never seen.
        if files::content(&self.project.path(&path)) == Some(sample.content.to_string()) {
            sample.is_archived = true;
            self.shell(&format!("rm {path}"));
        }
    }

    fn edit_large(&mut self) {
        let (path, users) = (self.project.path(LARGE), self.model.tasks_where(|step| step.uses_large));
        let mtime = path.metadata().unwrap().modified().unwrap();
        match self.random.u8(..3) {
            0 => {
                File::open(path).unwrap().set_modified(mtime + Duration::from_secs(5)).unwrap();
                if users.iter().any(|task| !self.model.may_run(&self.touched).contains(task)) {
                    self.note(Feature::LargeTouched);
                }
            }
            1 => {
                self.model.large += 1;
                let other = self.project.path("../other");
                files::write_large(&other, self.model.large).set_modified(mtime).unwrap();
                fs::rename(other, path).unwrap();
                self.touch(Feature::LargeReplaced, users);
            }
            _ => {
                self.model.large += 1;
                files::write_large(&path, self.model.large);
                self.touch(Feature::LargeEdited, users);
            }
        }
    }
}
