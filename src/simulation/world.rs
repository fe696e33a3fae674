//! The clock, and processes that take turns on one thread.
//!
//! A process that sleeps, or is frozen in the middle of a file call, lets the others run from within that call.
//! One that is killed there unwinds.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::fs::File;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::path::Path;
use std::rc::{Rc, Weak};
use std::time::{Duration, Instant};
use std::{fmt, io};

use flow_executors::process::Identity;

use super::login::Login;
use super::network::Network;
use super::queue::Queue;
use super::scenario::Scenario;
use super::truth::Truth;
use crate::record::Digest;
use crate::schedule::Seconds;
use crate::sys::{self, SimulatedEnvironment};

/// Far more than any run takes.
const DEADLINE: Seconds = 4.0 * 3600.0;
/// What a right clock shows when the simulation begins.
const EPOCH: Seconds = 1e9;

thread_local! {
    static WORLD: RefCell<Weak<World>> = const { RefCell::new(Weak::new()) };
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Blow {
    Kill,
    /// Its machine goes down, with what it had not synced.
    Crash,
    /// It is stopped, or cut off from the file server, and then goes on as if nothing had happened.
    Freeze(Seconds),
}

/// A blow that comes in the middle of a file call.
#[derive(Clone, Copy)]
pub struct Fuse {
    pub blow: Blow,
    pub calls_left: u32,
    /// Reads are so many that they would get nearly all.
    pub counts_reads: bool,
}

type Action = Box<dyn FnOnce(&World)>;
type Planned = (Option<Rc<Process>>, Action);
/// Hears of each blow that a process takes, and with `None` of its own exit.
type Witness = Box<dyn Fn(&World, Option<Blow>)>;

pub struct Process {
    pub name: String,
    pub is_manager: bool,
    pub born: Seconds,
    skew: Seconds,
    pub is_dead: Cell<bool>,
    frozen_until: Cell<Seconds>,
    /// It is in the middle of a call.
    pub is_busy: Cell<bool>,
    pub fuse: Cell<Option<Fuse>>,
    /// Until then its attempts to read fail.
    pub blind_until: Cell<Seconds>,
    witness: Witness,
}

struct Killed;

pub struct World {
    pub scenario: Scenario,
    pub random: RefCell<fastrand::Rng>,
    pub network: RefCell<Network>,
    pub queue: RefCell<Queue>,
    pub login: RefCell<Login>,
    pub truth: RefCell<Truth>,
    began: Instant,
    identity: Identity,
    now: Cell<Seconds>,
    /// By their time, whose bits sort as it does, and then in the order in which they were planned.
    events: RefCell<BTreeMap<(u64, u64), Planned>>,
    planned: Cell<u64>,
    current: RefCell<Option<Rc<Process>>>,
    history: Cell<Digest>,
    is_told: bool,
}

impl World {
    /// Becomes this thread's surroundings.
    pub fn enter(scenario: Scenario) -> Rc<Self> {
        // Jobs' names come from this.
        fastrand::seed(scenario.seed);
        let (network, queue, login, now, events, planned, current, history) = Default::default();
        let world = Rc::new(Self {
            random: RefCell::new(fastrand::Rng::with_seed(scenario.seed)),
            truth: RefCell::new(Truth::new(&scenario)),
            began: Instant::now(),
            identity: Identity::current(),
            is_told: super::number_from("FLOW_SEED").is_some(),
            scenario,
            network,
            queue,
            login,
            now,
            events,
            planned,
            current,
            history,
        });
        WORLD.set(Rc::downgrade(&world));
        sys::surround(Some(world.clone()));
        world
    }

    pub fn current() -> Rc<Self> {
        WORLD.with_borrow(Weak::upgrade).unwrap()
    }

    pub fn time(&self) -> Seconds {
        self.now.get()
    }

    /// By the file server's clock, which is right.
    pub fn date(&self) -> std::time::SystemTime {
        std::time::UNIX_EPOCH + Duration::from_secs_f64(EPOCH + self.time())
    }

    pub fn up_to(&self, most: f64) -> f64 {
        most * self.random.borrow_mut().f64()
    }

    pub fn chance(&self, share: f64) -> bool {
        self.up_to(1.0) < share
    }

    pub fn pick<T: Copy>(&self, choices: &[T]) -> T {
        super::pick(&mut self.random.borrow_mut(), choices)
    }

    /// Adds to the history, which a replay prints.
    pub fn note(&self, what: fmt::Arguments) {
        let who = self.current.borrow().as_ref().map(|process| format!("{}: ", process.name));
        let line = format!("{:8.3} {}{what}", self.time(), who.unwrap_or_default());
        self.history.set(Digest::of_pair(line.as_bytes(), self.history.get()));
        if self.is_told {
            eprintln!("{line}");
        }
    }

    pub fn history(&self) -> Digest {
        self.history.get()
    }

    /// Each has a machine of its own, whose clock is off.
    pub fn spawn(
        &self,
        name: String,
        is_manager: bool,
        witness: impl Fn(&World, Option<Blow>) + 'static,
    ) -> Rc<Process> {
        let skew = self.up_to(2.0 * self.scenario.site.skew) - self.scenario.site.skew;
        let (is_dead, frozen_until, is_busy, fuse, blind_until) = Default::default();
        let witness = Box::new(witness);
        let born = self.time();
        Rc::new(Process { name, is_manager, born, skew, is_dead, frozen_until, is_busy, fuse, blind_until, witness })
    }

    /// For what happens outside any process that can be struck.
    pub fn after(&self, delay: Seconds, action: impl FnOnce(&World) + 'static) {
        self.plan(self.time() + delay, None, Box::new(action));
    }

    /// It waits while the process is frozen, and never comes if that dies.
    pub fn after_in(&self, process: &Rc<Process>, delay: Seconds, action: impl FnOnce(&World) + 'static) {
        self.plan(self.time() + delay, Some(process.clone()), Box::new(action));
    }

    fn plan(&self, time: Seconds, process: Option<Rc<Process>>, action: Action) {
        let serial = self.planned.replace(self.planned.get() + 1);
        self.events.borrow_mut().insert((time.to_bits(), serial), (process, action));
    }

    pub fn run_to_end(&self) {
        self.run_until(DEADLINE);
        assert!(self.events.borrow().is_empty(), "the run does not end");
    }

    fn run_until(&self, end: Seconds) {
        let next = || {
            self.events.borrow_mut().first_entry().filter(|it| it.key().0 <= end.to_bits()).map(|it| it.remove_entry())
        };
        while let Some(((time, _), (process, action))) = next() {
            self.now.set(f64::from_bits(time).max(self.time()));
            match &process {
                Some(process) if process.is_dead.get() => {}
                // Its threads wake in any order.
                Some(held) if held.is_busy.get() || self.time() < held.frozen_until.get() => {
                    self.plan(held.frozen_until.get().max(self.time() + 0.1) + self.up_to(0.01), process, action);
                }
                _ => self.perform(process, action),
            }
        }
        self.now.set(end.max(self.time()));
    }

    fn perform(&self, process: Option<Rc<Process>>, action: Action) {
        process.iter().for_each(|process| process.is_busy.set(true));
        let outer = self.current.replace(process);
        let outcome = catch_unwind(AssertUnwindSafe(|| action(self)));
        self.current.replace(outer).iter().for_each(|process| process.is_busy.set(false));
        if let Some(panic) = outcome.err().filter(|panic| !panic.is::<Killed>()) {
            resume_unwind(panic);
        }
    }

    pub fn process(&self) -> Rc<Process> {
        self.current.borrow().clone().unwrap()
    }

    /// The current process ends by itself.
    pub fn exit(&self) {
        let process = self.process();
        process.is_dead.set(true);
        (process.witness)(self, None);
    }

    pub fn strike(&self, process: &Process, blow: Blow) {
        if process.is_dead.get() {
            return;
        }
        self.note(format_args!("{blow:?} strikes {}", process.name));
        match blow {
            Blow::Freeze(time) => process.frozen_until.set(process.frozen_until.get().max(self.time()) + time),
            Blow::Kill | Blow::Crash => process.is_dead.set(true),
        }
        if blow == Blow::Crash {
            self.network.borrow_mut().lose_unsynced(self, process);
        }
        (process.witness)(self, Some(blow));
    }

    /// Returns once the current process may go on.
    fn hold_up(&self) {
        let process = self.process();
        while !process.is_dead.get() && self.time() < process.frozen_until.get() {
            self.run_until(process.frozen_until.get());
        }
        if process.is_dead.get() {
            resume_unwind(Box::new(Killed));
        }
    }

    /// A file call is where a fuse burns down. `dying` is what is done of the call if that ends the process.
    fn before_call(&self, is_read: bool, dying: impl FnOnce()) {
        let Some(process) = self.current.borrow().clone() else { return };
        let Some(fuse) = process.fuse.get().filter(|fuse| fuse.counts_reads || !is_read) else { return };
        process.fuse.set(fuse.calls_left.checked_sub(1).map(|calls_left| Fuse { calls_left, ..fuse }));
        if fuse.calls_left == 0 {
            if !matches!(fuse.blow, Blow::Freeze(_)) {
                dying();
            }
            self.strike(&process, fuse.blow);
            self.hold_up();
        }
    }
}

impl SimulatedEnvironment for World {
    /// On one login node, every earlier manager is provably dead.
    fn identity(&self) -> Identity {
        let mut identity = self.identity.clone();
        identity.pid = i32::MAX;
        if self.scenario.site.has_many_login_nodes {
            identity.host = self.process().name.clone();
        }
        identity
    }

    fn now(&self) -> Instant {
        self.began + Duration::from_secs_f64(self.time())
    }

    fn now_ms(&self) -> u64 {
        let skew = self.current.borrow().as_ref().map_or(0.0, |process| process.skew);
        (1000.0 * (EPOCH + self.time() + skew)) as u64
    }

    fn sleep(&self, time: Duration) {
        // Others may sleep within this call, for any length of time.
        if !self.process().is_manager {
            self.strike(&self.process(), Blow::Freeze(0.0));
        }
        self.run_until(self.time() + time.as_secs_f64());
        self.hold_up();
    }

    fn open(&self, path: &Path) -> io::Result<(File, u64)> {
        self.before_call(true, || {});
        let reader = self.current.borrow().clone();
        self.network.borrow().open(self.time(), reader.as_deref(), path)
    }

    fn write_at(&self, file: &File, bytes: &[u8], offset: u64) -> io::Result<()> {
        let write = |bytes: &[u8]| self.network.borrow_mut().write(self, file, bytes, offset);
        self.before_call(false, || write(&bytes[..self.up_to(bytes.len() as f64 + 1.0) as usize]));
        write(bytes);
        Ok(())
    }

    fn sync(&self, file: &File) -> io::Result<()> {
        self.before_call(false, || {});
        self.network.borrow_mut().sync(file);
        Ok(())
    }
}
