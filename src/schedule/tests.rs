//! The dispatcher's rules, one small case each.

use flow_executors::{Ending, NodeKind};

use super::simulation::quota;
use super::*;
use crate::config::Ceiling;
use crate::record::Usage;

const GIB: u64 = 1 << 30;
const HOUR: u64 = 3600;

fn needs(mem: u64, walltime: u64) -> Needs {
    let resources = Resources { cores: 1, mem: Some(mem * GIB), walltime: Some(walltime), ..Resources::default() };
    Needs::of(Kind::Slurm, resources)
}

/// A dispatcher whose submissions are all accepted.
struct Bench {
    dispatcher: Dispatcher,
    now: Seconds,
    next_task: Id,
    /// By job number.
    shapes: Vec<Rc<Shape>>,
    /// The job that each task was last given to.
    places: BTreeMap<Id, JobNumber>,
    cancelled: Vec<JobNumber>,
    recalled: Vec<Id>,
}

impl Bench {
    fn new(quota: Quota) -> Self {
        let mut dispatcher = Dispatcher::new(2, 0);
        dispatcher.allow(quota, []);
        let (shapes, places, cancelled, recalled) = Default::default();
        Self { dispatcher, now: 0.0, next_task: 0, shapes, places, cancelled, recalled }
    }

    fn add(&mut self, step: u32, count: u32, needs: &Needs) {
        for task in self.next_task..self.next_task + count {
            self.dispatcher.enqueue(QueuedTask::new(task, step, 0.0, Rc::new(needs.clone())));
        }
        self.next_task += count;
    }

    fn decide(&mut self) {
        while let actions = self.dispatcher.decide(self.now)
            && !actions.is_empty()
        {
            for action in actions {
                match action {
                    Action::Submit { first, count, shape, .. } => {
                        self.shapes.extend(std::iter::repeat_n(shape, count as usize));
                        self.dispatcher.submitted(first, count);
                    }
                    Action::Assign { job, ticket, .. } => _ = self.places.insert(ticket.task, job),
                    Action::Cancel(job) => self.cancelled.push(job),
                    Action::Recall { task, .. } => self.recalled.push(task),
                    Action::Close(_) | Action::Fail { .. } => {}
                }
            }
        }
    }

    /// Starts the newest job on `node`, with as many of its tasks as it has slots for.
    fn start(&mut self, node: &str) -> (JobNumber, Vec<Id>) {
        self.decide();
        let job = self.shapes.len() as JobNumber - 1;
        self.dispatcher.job_started(job, node, self.now);
        self.decide();
        let held = self.places.keys().filter(|task| self.dispatcher.jobs[&job].held.contains_key(task));
        let tasks: Vec<Id> = held.copied().take(self.shapes[job as usize].slots as usize).collect();
        tasks.iter().for_each(|task| self.dispatcher.task_started(job, *task, self.now));
        (job, tasks)
    }

    fn end(&mut self, task: Id, outcome: Outcome) -> Fate {
        let usage = Usage { wall_us: 10_000_000, ..Usage::default() };
        self.dispatcher.task_ended(self.places[&task], task, &outcome, &usage, self.now)
    }

    /// Runs the one task in a job of its own. Gives what that job asked for, in GiB and whole hours.
    fn attempt(&mut self, outcome: Outcome) -> ((u64, u64), Fate) {
        let (job, tasks) = self.start("n1");
        let fate = self.end(tasks[0], outcome);
        self.dispatcher.job_gone(job, self.now);
        let asked = &self.shapes[job as usize].resources;
        ((asked.mem.unwrap() / GIB, asked.walltime.unwrap() / HOUR), fate)
    }

    /// Kills the job, whose tasks have reached these peaks in GiB. Gives what each is said to have died of.
    fn kill(&mut self, job: JobNumber, ending: Ending, peaks: &[(Id, u64)]) -> Vec<Outcome> {
        let casualties: Vec<_> =
            peaks.iter().map(|(task, peak)| Casualty { task: *task, peak_mem: peak * GIB }).collect();
        let outcomes = self.dispatcher.blame(job, &ending, &casualties, self.now);
        casualties.iter().zip(&outcomes).for_each(|(it, outcome)| _ = self.end(it.task, outcome.clone()));
        self.dispatcher.job_gone(job, self.now);
        outcomes
    }

    fn asked<T>(&self, part: impl Fn(&Resources) -> Option<T>) -> Vec<T> {
        self.shapes.iter().filter_map(|shape| part(&shape.resources)).collect()
    }
}

#[test]
fn a_retry_doubles_only_what_ran_out_and_only_up_to_the_ceiling() {
    let ceiling = Ceiling { mem: Some(12 * GIB), walltime: Some(3 * HOUR), ..Ceiling::default() };
    let mut bench = Bench::new(quota(8));
    bench.add(0, 1, &Needs { retries: 5, ceiling, ..needs(4, HOUR) });
    let causes =
        [Outcome::OutOfMemory, Outcome::Exited(1), Outcome::OutOfTime, Outcome::OutOfMemory, Outcome::OutOfTime];
    assert_eq!(causes.map(|cause| bench.attempt(cause).0), [(4, 1), (8, 1), (8, 1), (8, 2), (12, 2)]);
    assert_eq!(bench.attempt(Outcome::Exited(1)), ((12, 3), Fate::Failed));
}

#[test]
fn a_chain_ends_after_its_links_however_many_managers_saw_them() {
    let mut ticket = QueuedTask::new(0, 0, 0.0, Rc::new(Needs { chain: Some(3), ..needs(1, HOUR) }));
    assert!(!ticket.carry_on_chain(3) && ticket.carry_on_chain(1));
    let mut bench = Bench::new(quota(8));
    bench.dispatcher.enqueue(ticket);
    assert!(matches!(bench.attempt(Outcome::Continues).1, Fate::Again(_)));
    assert_eq!(bench.attempt(Outcome::Continues).1, Fate::Failed);
}

#[test]
fn only_a_third_loss_counts_as_a_failure() {
    let mut bench = Bench::new(quota(8));
    bench.add(0, 1, &needs(1, HOUR));
    for free in [Outcome::NodeLost, Outcome::Interrupted, Outcome::DiskFull, Outcome::Preempted] {
        assert!(matches!(bench.attempt(free).1, Fate::Again(_)));
    }
    assert_eq!(bench.attempt(Outcome::NodeLost).1, Fate::Failed);
}

#[test]
fn the_neighbours_of_a_task_that_gets_its_job_killed_are_not_blamed() {
    let mut bench = Bench::new(quota(1));
    bench.add(0, 3, &Needs { trunk_workers: 3, ..needs(2, HOUR) });
    let (job, _) = bench.start("n1");
    let outcomes = bench.kill(job, Ending::OutOfMemory, &[(0, 1), (1, 5), (2, 1)]);
    assert_eq!(outcomes, [Outcome::Interrupted, Outcome::OutOfMemory, Outcome::Interrupted]);
    assert_eq!(bench.start("n1").1, [0, 2]);
}

#[test]
fn where_the_culprit_is_unknown_each_task_runs_again_alone() {
    let mut bench = Bench::new(quota(8));
    bench.add(0, 2, &Needs { trunk_workers: 2, ..needs(2, HOUR) });
    let (job, _) = bench.start("n1");
    assert_eq!(bench.kill(job, Ending::OutOfMemory, &[(0, 1), (1, 1)]), [Outcome::Interrupted, Outcome::Interrupted]);
    let (job, tasks) = bench.start("n1");
    assert_ne!(bench.places[&0], bench.places[&1]);
    assert_eq!(bench.kill(job, Ending::OutOfMemory, &[(tasks[0], 1)]), [Outcome::OutOfMemory]);
}

#[test]
fn a_task_that_started_late_is_not_blamed_for_its_jobs_end() {
    let mut bench = Bench::new(quota(1));
    bench.add(0, 1, &Needs { trunk_workers: 2, ..needs(1, 600) });
    bench.dispatcher.steps[0].coming = 50;
    bench.dispatcher.steps[0].needs = Some(Rc::new(Needs { trunk_workers: 2, ..needs(1, 600) }));
    let (job, _) = bench.start("n1");
    bench.now = 500.0;
    bench.add(0, 1, &Needs { trunk_workers: 2, ..needs(1, 600) });
    bench.decide();
    bench.dispatcher.task_started(job, 1, bench.now);
    assert_eq!(bench.kill(job, Ending::OutOfTime, &[(0, 0), (1, 0)]), [Outcome::OutOfTime, Outcome::Interrupted]);
}

#[test]
fn a_node_that_loses_tasks_twice_is_avoided() {
    let mut bench = Bench::new(quota(8));
    bench.add(0, 1, &needs(1, HOUR));
    for _ in 0..2 {
        let (job, _) = bench.start("n7");
        bench.kill(job, Ending::NodeLost, &[(0, 0)]);
    }
    bench.decide();
    assert_eq!(bench.asked(|it| Some(it.avoid_nodes.concat())), ["", "", "n7"]);
}

#[test]
fn twenty_failures_halt_a_step_until_a_task_in_flight_succeeds() {
    let mut bench = Bench::new(quota(2));
    bench.add(0, 100, &needs(1, 60));
    bench.start("n1");
    bench.dispatcher.job_started(0, "n2", 0.0);
    for task in 1..=FAILURES_THAT_HALT {
        bench.decide();
        assert_eq!(bench.end(task, Outcome::Exited(1)), Fate::Failed);
    }
    bench.add(1, 1, &needs(1, 60));
    bench.decide();
    assert_eq!(bench.places.keys().skip(21).collect::<Vec<_>>(), [&100], "only the other step goes on");
    bench.end(0, Outcome::Succeeded);
    bench.decide();
    assert!(bench.places.contains_key(&21));
}

#[test]
fn a_job_asks_for_more_time_only_if_further_tasks_wait() {
    for (tasks, walltime, asked) in [(8, 12 * HOUR, 12 * HOUR + 300), (8, 600, 660), (16, 600, 1260), (999, 600, 4380)]
    {
        let mut bench = Bench::new(quota(8));
        bench.add(0, tasks, &needs(1, walltime));
        bench.decide();
        assert_eq!(bench.asked(|it| it.walltime), [asked; 8]);
    }
}

#[test]
fn tasks_known_to_be_long_get_a_job_each_and_short_ones_share_one() {
    for (duration, tasks, asked) in [(5.0 * HOUR as f64, 50, vec![6 * HOUR + 300; 8]), (0.1, 50, vec![6 * HOUR + 360])]
    {
        let mut bench = Bench::new(quota(8));
        bench.dispatcher.steps[0].remembered = Some(duration);
        bench.add(0, tasks, &needs(1, 6 * HOUR));
        bench.decide();
        assert_eq!(bench.asked(|it| it.walltime), asked);
    }
}

#[test]
fn one_large_task_does_not_make_every_job_large() {
    let mut bench = Bench::new(quota(4));
    bench.add(0, 100, &needs(8, HOUR));
    bench.add(0, 1, &needs(32, HOUR));
    bench.decide();
    assert_eq!(bench.asked(|it| it.mem), [32, 8, 8, 8].map(|size| size * GIB));
    bench.dispatcher.job_started(0, "n1", 0.0);
    bench.decide();
    assert_eq!(bench.places.keys().collect::<Vec<_>>(), [&100]);
    bench.end(100, Outcome::Succeeded);
    bench.decide();
    assert_eq!(bench.places[&0], 0, "the large job goes on with smaller tasks");
}

#[test]
fn a_job_goes_on_with_the_next_step_unless_that_would_leave_most_of_it_idle() {
    for (mem, jobs) in [(16, 1), (4, 1), (1, 2), (32, 2)] {
        let mut bench = Bench::new(quota(8));
        bench.add(0, 1, &needs(16, HOUR));
        bench.start("n1");
        bench.end(0, Outcome::Succeeded);
        bench.add(1, 1, &needs(mem, HOUR));
        bench.decide();
        assert_eq!(bench.shapes.len(), jobs, "for {mem}G");
    }
}

#[test]
fn bundles_are_full_however_slowly_their_tasks_become_ready() {
    let mut bench = Bench::new(quota(100));
    bench.add(0, 1, &needs(64, HOUR));
    for coming in (0..1000).rev() {
        bench.now += HOUR as f64;
        bench.dispatcher.steps[1].coming = coming;
        bench.add(1, 1, &Needs { job_size: Some(100), ..needs(1, 60) });
        bench.decide();
    }
    assert_eq!(bench.asked(|it| it.walltime)[1..], [6300; 10]);
}

#[test]
fn a_bundle_that_nothing_can_fill_goes_as_it_is() {
    let mut bench = Bench::new(quota(8));
    bench.dispatcher.steps[0].coming = 5;
    bench.add(0, 2, &Needs { job_size: Some(100), ..needs(1, 60) });
    bench.decide();
    assert_eq!((bench.shapes.len(), bench.places.len()), (1, 2));
}

#[test]
fn queued_jobs_are_cancelled_once_the_work_has_run_out() {
    let mut bench = Bench::new(quota(8));
    bench.add(0, 2, &needs(1, HOUR));
    bench.start("n1");
    bench.end(0, Outcome::Succeeded);
    bench.decide();
    assert!(bench.cancelled.is_empty());
    bench.now = 60.0;
    bench.decide();
    assert_eq!(bench.cancelled, [0]);
}

#[test]
fn tasks_behind_an_unexpectedly_long_one_are_taken_back() {
    let mut bench = Bench::new(quota(1));
    (bench.dispatcher.steps[0].remembered, bench.dispatcher.steps[0].is_proven) = (Some(10.0), true);
    bench.add(0, 4, &needs(1, HOUR));
    bench.start("n1");
    assert!(bench.places.len() > 1 && bench.recalled.is_empty());
    bench.now = 600.0;
    bench.decide();
    assert_eq!(bench.recalled.len(), bench.places.len() - 1);
}

#[test]
fn the_local_job_is_filled_by_cores_and_memory() {
    let machine = NodeKind { count: 1, cores: 4, mem: Some(8 * GIB), gpus: None };
    let mut bench = Bench::new(Quota { executor: Kind::Local, machine, ..quota(u32::MAX) });
    bench.add(0, 2, &Needs { executor: Kind::Local, ..needs(5, HOUR) });
    bench.add(1, 9, &Needs { executor: Kind::Local, ..needs(1, HOUR) });
    assert_eq!(bench.start("here").1, [0, 2, 3, 4]);
    assert_eq!(bench.shapes.len(), 1);
}
