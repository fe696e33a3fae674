//! A task's way through the manager: judged, queued, written to an inbox, and ended.

use flow_executors::Kind;

use super::{Event, Manager, Mode, RunningAttempt, quota_of};
use crate::config::Pool;
use crate::error_line::error_line;
use crate::lang::eval::Halt;
use crate::lang::{Diagnostic, Id};
use crate::record::{Attempt, Ended, JobNumber, Outcome, Seen, TaskResult, TaskSpec, WorkerCommand, as_path, now_ms};
use crate::schedule::{FAILURES_THAT_HALT, Fate, QueuedTask};
use crate::state::{Conclusion, Entry, Failure, Grant, Held, TaskStatus};

/// A long list of inputs is written out as it is encoded, rather than held whole.
const LARGEST_BUFFER: usize = 1 << 20;

impl Manager<'_> {
    pub(super) fn examine_ready(&mut self) {
        loop {
            while let Some(task) = self.plan.next_ready() {
                let verdict = self.staleness.examine(&mut self.plan, task);
                self.follow(task, verdict);
            }
            self.begin_reading();
            let released = self.reading.release();
            if released.is_empty() {
                break;
            }
            released.into_iter().for_each(|task| self.plan.requeue(task));
        }
        for fault in self.plan.take_faults() {
            self.report_error(None, &fault);
        }
        self.report_findings();
    }

    /// Has jobs read the large files that tasks wait for.
    fn begin_reading(&mut self) {
        let Some(task) = self.reading.due() else { return };
        let files: Vec<Seen> = self.staleness.ledger.versions.touched.unread().collect();
        let like = self.plan.settled(task).map(|settled| settled.needs.clone());
        let pool = like.as_ref().ok().map(|like| self.plan.pools.get(like.executor)).filter(|it| it.executor.is_ok());
        let (Ok(like), Some(pool)) = (like, pool) else {
            return files.iter().for_each(|file| self.forget_touched(file));
        };
        if let Some(first) = files.iter().map(|file| &file.path).min() {
            let others = if files.len() > 1 { format!(" and {} more", files.len() - 1) } else { String::new() };
            let note =
                format!("large files were touched, so jobs read them to see whether they changed: {first}{others}");
            self.observer.observe(Event::Note(&note));
        }
        self.allow(&pool);
        for file in files {
            let ticket = self.reading.ticket(file, &like, self.plan.workflow.steps.len() as u32);
            self.dispatcher.enqueue(ticket);
        }
    }

    pub(super) fn end_reading(&mut self, ticket: Id) {
        self.reading.ended(ticket).iter().for_each(|file| self.forget_touched(file));
    }

    fn forget_touched(&mut self, file: &Seen) {
        self.staleness.ledger.versions.touched.mark_tried(file);
        self.staleness.forget(&self.plan, &file.path);
    }

    fn allow(&mut self, pool: &Pool) {
        if !self.dispatcher.has_quota(pool.kind) {
            let recent = self.recent_submissions(pool.kind);
            self.dispatcher.allow(quota_of(pool, self.options.own_jobs), recent);
        }
    }

    pub(super) fn follow(&mut self, task: Id, verdict: TaskStatus) {
        match verdict {
            TaskStatus::Done | TaskStatus::Postponed => {}
            TaskStatus::Stale(_) => self.enqueue(task),
            TaskStatus::InFlight(attempt) => self.awaiting.entry(attempt).or_default().push(task),
            TaskStatus::Failed(result) => self.fail(task, &result),
            TaskStatus::Broken(error) => self.fail_with(task, error),
        }
    }

    /// Hands a task that must run to the dispatcher, once its software is built and its services are up.
    pub(super) fn enqueue(&mut self, task: Id) {
        if self.staleness.awaits_reading(task) {
            return self.reading.hold_back(task);
        }
        if self.plan.is_beyond_limit(task) {
            return;
        }
        let settled = match self.plan.settled(task) {
            Ok(settled) => settled,
            Err(halt) => return self.set_back(task, halt),
        };
        let pool = self.plan.pools.get(settled.needs.executor);
        if let Err(problem) = &pool.executor {
            return self.fail_unstarted(task, Outcome::NoSoftware(problem.clone()));
        }
        if !self.await_environment(task, &settled.values) || !self.await_services(task) {
            return;
        }
        self.allow(&pool);
        let (step, height) = (self.plan.step_of(task), self.plan.dag()[task].height);
        // Longest path first, and services before all, since others wait for them.
        let priority = if settled.needs.is_service { f32::MAX } else { height };
        let mut ticket = QueuedTask::new(task, step as u32, priority, settled.needs.clone());
        // Retries and doubled requests go on across the managers of one submitted run.
        if let Some(first_run) = self.staleness.policy.failures_stand_from
            && let Some(earlier) =
                self.staleness.ledger.result(self.plan.key(task)).filter(|it| it.attempt.run >= first_run)
        {
            ticket.carry_on(&earlier);
            if ticket.needs.chain.is_some() && !ticket.carry_on_chain(self.links_since(first_run, &earlier)) {
                return self.fail(task, &earlier);
            }
        }
        self.dispatcher.enqueue(ticket);
    }

    /// How many links of its chain a task has been through.
    fn links_since(&self, first_run: u32, last: &TaskResult) -> u32 {
        let is_link = |result: &TaskResult| {
            result.key == last.key && result.attempt.run >= first_run && result.ended.outcome == Outcome::Continues
        };
        let mut links = 0;
        let _ = self.staleness.ledger.each_result(|result, _| links += u32::from(is_link(&result)));
        links
    }

    fn set_back(&mut self, task: Id, halt: Halt) {
        match halt {
            Halt::Wait(awaited) => self.plan.wait_for(task, awaited),
            Halt::Fault(error) => self.fail_with(task, error),
        }
    }

    pub(super) fn assign(&mut self, number: JobNumber, ticket: &QueuedTask, is_unproven: bool) -> std::io::Result<()> {
        let task = ticket.task;
        if let Some(spec) = self.reading.spec(ticket, || self.staleness.next_attempt()) {
            self.hand_over(number, spec, RunningAttempt { task, listfiles: Vec::new() });
            return Ok(());
        }
        if !ticket.needs.is_service && self.plan.dag().is_overtaken(task) {
            self.dispatcher.withdraw(number, task, self.now());
            self.plan.requeue(task);
            return Ok(());
        }
        let grant = Grant { needs: &ticket.needs, try_number: ticket.try_number, is_unproven };
        let prepared = match self.services.lost_by(task) {
            Some(error) => Err(error.into()),
            None => self.staleness.prepare(&self.plan, task, &grant),
        };
        let mut prepared = match prepared {
            Ok(prepared) => prepared,
            Err(halt) => {
                self.dispatcher.withdraw(number, task, self.now());
                self.set_back(task, halt);
                return Ok(());
            }
        };
        self.environments.substitute(&mut prepared.spec.software);
        let listfiles = self.files.write_lists(&prepared.listfiles)?;
        if ticket.needs.executor != Kind::Local {
            // So that the worker waits for them to show.
            let inputs =
                listfiles.iter().map(|path| crate::record::InputSpec { path: path.clone(), stat: None, content: None });
            prepared.spec.inputs.extend(inputs);
        }
        let Some(tracked) = self.jobs.get_mut(&number) else { return Ok(()) };
        let mut sent = std::mem::take(&mut tracked.sent_sets);
        for order in prepared.input_orders(|digest| !sent.insert(digest)) {
            tracked.inbox.push(&order);
            if tracked.inbox.pending_bytes() > LARGEST_BUFFER {
                tracked.deliver(&mut self.staleness.ledger)?;
            }
        }
        tracked.sent_sets = sent;
        self.hand_over(number, prepared.spec, RunningAttempt { task, listfiles });
        Ok(())
    }

    fn hand_over(&mut self, number: JobNumber, spec: TaskSpec, flight: RunningAttempt) {
        let Some(tracked) = self.jobs.get_mut(&number) else { return };
        let (attempt, key) = (spec.attempt, spec.key);
        tracing::debug!(task = spec.name, job = number, "assigned");
        tracked.job.held.insert(attempt, Held { key, ..Held::default() });
        tracked.inbox.push(&WorkerCommand::Run(Box::new(spec)));
        tracked.note_activity();
        self.attempts.insert(flight.task, (number, attempt));
        self.flights.insert(attempt, flight);
    }

    /// The attempt is out of its job, one way or another. Gives its task, as the dispatcher knows it.
    pub(super) fn land(&mut self, attempt: Attempt) -> Option<Id> {
        let flight = self.flights.remove(&attempt)?;
        self.attempts.remove(&flight.task);
        self.files.release_lists(flight.listfiles);
        if attempt.run < self.staleness.ledger.own_number() {
            self.staleness.landed(attempt);
            self.services.landed(attempt);
            self.awaiting.remove(&attempt).into_iter().flatten().for_each(|task| self.plan.requeue(task));
        }
        Some(flight.task)
    }

    pub(super) fn take_result(&mut self, number: JobNumber, result: TaskResult) {
        let Some(task) = self.land(result.attempt) else { return self.staleness.ledger.add_result(result) };
        let outcome = &result.ended.outcome;
        tracing::debug!(task = result.name, job = number, %outcome, "ended");
        if result.key == TaskSpec::ONLY_HASHES {
            // Its end counts as a success, since what it could not read is read here.
            self.dispatcher.task_ended(number, task, &Outcome::Succeeded, &result.ended.usage, self.now());
            return self.end_reading(task);
        }
        if let Some(error) = self.services.lost_by(task).filter(|_| !result.succeeded()) {
            self.dispatcher.withdraw(number, task, self.now());
            self.staleness.ledger.add_result(result);
            return self.fail_unstarted(task, Outcome::Unrunnable(error.message.clone()));
        }
        // One of its inputs was being made again under it, to bring a temporary file back.
        let is_own = result.attempt.run == self.staleness.ledger.own_number();
        if outcome.is_blamed() && is_own && !self.services.has(task) && self.plan.dag().is_overtaken(task) {
            self.dispatcher.withdraw(number, task, self.now());
            self.staleness.ledger.add_result(result);
            return self.plan.requeue(task);
        }
        let fate = self.dispatcher.task_ended(number, task, outcome, &result.ended.usage, self.now());
        if result.succeeded() {
            self.tally.add(&result);
            self.observer.observe(Event::Succeeded(&result));
        }
        result.ended.changed_input.iter().for_each(|path| self.warn_of_changed_input(path, &result.name));
        if *outcome == Outcome::DiskFull && !std::mem::replace(&mut self.tally.is_disk_full, true) {
            self.dispatcher.stop();
            let error = Diagnostic::new(format!(
                "the disk is full, so {} could not finish, and nothing more is started",
                result.name
            ));
            self.report_error(None, &error.help("free some space, then run `flow resume`"));
        }
        let was_let_go = result.succeeded() || self.services.was_stopped(result.attempt) && !outcome.is_blamed();
        match fate {
            Fate::Done | Fate::Failed if was_let_go && self.services.has(task) => self.services.stopped(task),
            Fate::Done => return self.staleness.accept(&mut self.plan, task, result),
            Fate::Again(needs) if !self.dispatcher.is_barred(self.plan.step_of(task) as u32) => {
                self.observer.observe(Event::Retrying(&result, &needs));
            }
            Fate::Failed if self.mode == Mode::Working || outcome.is_blamed() && *outcome != Outcome::Cancelled => {
                self.fail(task, &result);
            }
            _ => {}
        }
        self.staleness.ledger.add_result(result);
    }

    /// For a task that never got as far as a worker. Its last result stays as it is.
    pub(super) fn fail_unstarted(&mut self, task: Id, outcome: Outcome) {
        let spec = TaskSpec { key: self.plan.key(task), name: self.plan.values.name(task), ..TaskSpec::default() };
        self.fail(task, &spec.result(None, Ended::new(outcome, now_ms())));
    }

    fn fail(&mut self, task: Id, result: &TaskResult) {
        // An empty one would be gathered as a sample, once its row has been dropped.
        if result.ended.has_cleared {
            self.plan.own_folders(task).iter().for_each(|folder| _ = std::fs::remove_dir(as_path(folder)));
        }
        // Software that can't be set up is one failure, however many tasks ran into it.
        if let Outcome::NoSoftware(why) = &result.ended.outcome
            && !self.tally.is_news(why, result)
        {
            self.service_failed(task, why);
            return self.plan.finish(task, false);
        }
        let message = error_line(&result.ended.tail);
        let (key, name, cause) = (result.key, result.name.clone(), result.ended.outcome.to_string());
        self.observer.observe(Event::Failed(result));
        self.service_failed(task, &cause);
        self.note_failure(Some(task), Failure { key, name, cause, message });

        let step = self.plan.step_of(task);
        let state = &self.dispatcher.steps[step];
        if state.is_halted() && state.queued + state.coming > 0 && self.tally.is_news("halted", result) {
            let why = match result.ended.outcome {
                Outcome::NoSoftware(_) => "its software can't be set up".to_owned(),
                _ => format!("its first {FAILURES_THAT_HALT} tasks have all failed"),
            };
            self.observer.observe(Event::Warning(&format!("no more tasks of `{}` are started: {why}", result.step())));
        }
    }

    fn fail_with(&mut self, task: Id, error: Diagnostic) {
        self.service_failed(task, &error.message);
        let error = self.plan.in_task(task, error);
        self.report_error(Some(task), &error);
    }

    pub(super) fn report_error(&mut self, task: Option<Id>, error: &Diagnostic) {
        if self.tally.is_worth_showing(error) {
            self.observer.observe(Event::Error(error));
        }
        let (key, name) = task.map(|task| (self.plan.key(task), self.plan.values.name(task))).unwrap_or_default();
        let place = error.span.as_ref().filter(|_| task.is_none()).map(|span| {
            let line = span.source.text[..span.start as usize].matches('\n').count() + 1;
            format!("{}:{line}: ", span.source.path)
        });
        let cause = place.unwrap_or_default() + &error.message;
        self.note_failure(task, Failure { key, name, cause, message: String::new() });
    }

    fn note_failure(&mut self, task: Option<Id>, failure: Failure) {
        self.has_failed = true;
        self.staleness.ledger.add(Entry::Failure(failure));
        task.into_iter().for_each(|task| self.plan.finish(task, false));
        if self.options.fail_fast {
            self.end(Conclusion::Failed);
        }
    }
}
