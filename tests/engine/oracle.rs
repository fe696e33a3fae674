//! Random workflows and random edits: the incremental result must equal a run from scratch, and only what an edit
//! reaches may run. `FLOW_TEST_SEEDS` sets how many workflows.

use std::collections::BTreeSet;

use fastrand::Rng;

use crate::common::Project;

#[derive(Clone)]
struct Step {
    /// Otherwise it gathers.
    is_per_sample: bool,
    is_temp: bool,
    /// It forgets most of its input, so that a change often stops here.
    is_lossy: bool,
    uses_param: bool,
    version: u32,
    reads: Vec<usize>,
}

#[derive(Clone)]
struct Model {
    steps: Vec<Step>,
    /// Each id with its input's content.
    samples: Vec<(u32, u32)>,
    param: u32,
}

/// A step, and its sample if it has one.
type Task = (usize, Option<u32>);

fn name((step, sample): Task) -> String {
    sample.map_or(format!("s{step}"), |id| format!("s{step}[{id}]"))
}

fn output((step, sample): Task) -> String {
    format!("out/s{step}-{}", sample.map_or("all".into(), |id| id.to_string()))
}

/// An edit survives a run. Once it is gone, so must be all that was made from it.
fn edit_then_remove(project: &Project, path: &str) {
    let ran = project.write(path, "edited by hand").flow("resume");
    assert!(ran.status == 0 || ran.text().contains("would replace"), "{}", ran.text());
    assert_eq!(project.read(path), "edited by hand");
    project.remove(path).take_ran();
}

impl Model {
    fn random(random: &mut Rng) -> Self {
        let step = |index: usize| Step {
            is_per_sample: index == 0 || random.u8(..3) > 0,
            is_temp: random.u8(..3) == 0,
            is_lossy: random.u8(..4) == 0,
            uses_param: random.u8(..4) == 0,
            version: 0,
            reads: (0..index).filter(|earlier| *earlier + 1 == index || random.u8(..3) == 0).collect(),
        };
        Self { steps: (0..5).map(step).collect(), samples: vec![(1, 0), (2, 0), (3, 0)], param: 0 }
    }

    fn write(&self, project: &Project) {
        let mut text = "param p = 0\n".to_owned();
        for (index, step) in self.steps.iter().enumerate() {
            let read = |earlier: &usize| match step.is_per_sample && self.steps[*earlier].is_per_sample {
                true => format!("{{{{s{earlier}[row].out}}}} "),
                false => format!("{{{{s{earlier}.out}}}} "),
            };
            let inputs = if index == 0 {
                "{{file(\"in/\" + row.id)}} ".into()
            } else {
                step.reads.iter().map(read).collect::<String>()
            };
            let path = format!("\"out/s{index}-{}\"", if step.is_per_sample { "{{row.id}}" } else { "all" });
            text += &format!(
                "step s{index}:\n{}    output out = {}\n    bash: echo $FLOW_TASK >> ran; test ! -d fail/s{index}; \
                 (cat {inputs}; echo {} {}) | cksum {} > {{{{out}}}}\n",
                if step.is_per_sample { "    for row in table(\"samples.csv\")\n" } else { "" },
                if step.is_temp { format!("temp({path})") } else { path },
                step.version,
                if step.uses_param { "{{p}}" } else { "" },
                if step.is_lossy { "| cut -c1 | tr 1-4 a" } else { "" },
            );
        }
        project.write("w.flow", text);
        project
            .write("samples.csv", self.samples.iter().fold("id\n".to_owned(), |text, (id, _)| format!("{text}{id}\n")));
        self.samples.iter().for_each(|(id, content)| _ = project.write(format!("in/{id}"), content.to_string()));
    }

    fn tasks_of(&self, step: usize) -> Vec<Task> {
        let per_sample = self.samples.iter().map(|(id, _)| (step, Some(*id)));
        if self.steps[step].is_per_sample { per_sample.collect() } else { vec![(step, None)] }
    }

    fn tasks(&self) -> Vec<Task> {
        (0..self.steps.len()).flat_map(|step| self.tasks_of(step)).collect()
    }

    fn inputs_of(&self, (step, sample): Task) -> Vec<Task> {
        let read = self.steps[step].reads.iter().flat_map(|earlier| self.tasks_of(*earlier));
        read.filter(|(_, other)| sample.is_none() || other.is_none() || *other == sample).collect()
    }

    /// What follows from the touched tasks, and the makers of the temporary files that those need.
    fn may_run(&self, mut reached: BTreeSet<Task>) -> BTreeSet<Task> {
        for task in self.tasks() {
            if self.inputs_of(task).iter().any(|input| reached.contains(input)) {
                reached.insert(task);
            }
        }
        for task in self.tasks().into_iter().rev() {
            if reached.contains(&task) {
                reached.extend(self.inputs_of(task).into_iter().filter(|(step, _)| self.steps[*step].is_temp));
            }
        }
        reached
    }

    /// Makes one edit, and gives the tasks that it touches directly.
    fn edit(&mut self, project: &Project, random: &mut Rng) -> Vec<Task> {
        let (step, sample) = (random.usize(..self.steps.len()), random.usize(..self.samples.len()));
        let gathers =
            |model: &Model| model.tasks().into_iter().filter(|(_, sample)| sample.is_none()).collect::<Vec<_>>();
        match random.u8(..9) {
            0 => {
                self.param += 1;
                self.tasks().into_iter().filter(|(step, _)| self.steps[*step].uses_param).collect()
            }
            1 => {
                self.steps[step].version += 1;
                self.tasks_of(step)
            }
            2 => {
                self.samples[sample].1 += 1;
                vec![(0, Some(self.samples[sample].0))]
            }
            3 => {
                let id = random.u32(10..u32::MAX);
                self.samples.insert(sample, (id, 0));
                self.tasks().into_iter().filter(|(_, sample)| sample.is_none_or(|other| other == id)).collect()
            }
            4 if self.samples.len() > 1 => {
                self.samples.remove(sample);
                gathers(self)
            }
            5 => {
                random.shuffle(&mut self.samples);
                gathers(self)
            }
            6 => {
                let task = random.choice(self.tasks()).unwrap();
                let _ = std::fs::remove_file(project.path(output(task)));
                vec![task]
            }
            7 => {
                let task = random.choice(self.tasks()).unwrap();
                if project.exists(output(task)) {
                    edit_then_remove(project, &output(task));
                }
                vec![task]
            }
            _ => Vec::new(),
        }
    }

    fn results(&self, project: &Project) -> Vec<(String, String)> {
        let kept = self.tasks().into_iter().filter(|(step, _)| !self.steps[*step].is_temp);
        kept.map(|task| (name(task), project.read(output(task)))).collect()
    }
}

#[test]
fn resuming_equals_starting_afresh_and_runs_nothing_unaffected() {
    let seeds = std::env::var("FLOW_TEST_SEEDS").map_or(6, |count| count.parse().unwrap());
    for seed in 0..seeds {
        let mut random = Rng::with_seed(seed);
        let (mut model, project) = (Model::random(&mut random), Project::empty());
        let mut touched = BTreeSet::from_iter(model.tasks());
        for round in 0..6 {
            let (run, context) = (format!("run w.flow --p {}", model.param), format!("seed {seed}, round {round}"));
            model.write(&project);
            if random.u8(..3) == 0 {
                let stumbled = project.write(format!("fail/s{}/now", random.usize(..model.steps.len())), "").flow(&run);
                assert!(stumbled.status <= 1, "{context}: {}", stumbled.text());
                project.remove("fail");
            }
            project.flow(&run).succeeds();
            let allowed: Vec<String> = model.may_run(touched).into_iter().map(name).collect();
            project.take_ran().iter().for_each(|task| assert!(allowed.contains(task), "{context}: {task} ran"));
            project.flow(&run).succeeds().says("nothing ran");

            let afresh = Project::empty();
            model.write(&afresh);
            afresh.flow(&run).succeeds();
            assert_eq!(model.results(&project), model.results(&afresh), "{context}");
            touched = (0..random.u8(1..3)).flat_map(|_| model.edit(&project, &mut random)).collect();
        }
    }
}
