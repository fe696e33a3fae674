//! Which tasks and steps come after others. It is asked before a dependency that was only seen is added to the graph,
//! since that must not close a cycle.

use std::cell::RefCell;
use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Dag, DagNodeKind, NodeState, Plan};
use crate::lang::Id;

#[derive(Default)]
pub struct Followers(RefCell<KnownFollowers>);

#[derive(Default)]
struct KnownFollowers {
    /// Each a step that was seen to write a file, and one that was seen to use it.
    seen: FxHashSet<(usize, usize)>,
    /// For a step, whether each step is it or comes after it.
    by_step: FxHashMap<usize, Rc<[bool]>>,
    /// How many steps had tasks, and roughly how many nodes there were.
    growth: (usize, u32),
    nodes: usize,
}

impl KnownFollowers {
    /// Working the answers out again for each new node would take quadratic time.
    fn forget_if_grown(&mut self, plan: &Plan) {
        let nodes = plan.dag().ids().len();
        if std::mem::replace(&mut self.nodes, nodes) == nodes {
            return;
        }
        let with_tasks = (0..plan.workflow.steps.len()).filter(|step| !plan.values.tasks_of(*step).is_empty());
        let growth = (with_tasks.count(), nodes.max(1).ilog2());
        if std::mem::replace(&mut self.growth, growth) != growth {
            self.by_step.clear();
        }
    }
}

impl Followers {
    /// Call it when a task of the step `reader` is made to wait for one of `writer`.
    pub fn note(&self, writer: usize, reader: usize) {
        let mut known = self.0.borrow_mut();
        if known.seen.insert((writer, reader)) {
            known.by_step.clear();
        }
    }

    /// For each step, whether it is `step`, or any of its tasks comes after one of `step`.
    pub fn of_step(&self, plan: &Plan, step: usize) -> Rc<[bool]> {
        let mut known = self.0.borrow_mut();
        known.forget_if_grown(plan);
        let KnownFollowers { seen, by_step, .. } = &mut *known;
        by_step.entry(step).or_insert_with(|| steps_from(plan, seen, step).into()).clone()
    }

    /// Whether `later` is `task`, or can't start before `task` has ended.
    pub fn includes(&self, plan: &Plan, task: Id, later: Id) -> bool {
        if !self.of_step(plan, plan.step_of(task))[plan.step_of(later)] {
            return false;
        }
        // One way may lead through a million tasks where the other takes two edges, so they take turns.
        let dag = plan.dag();
        let mut budgets = (6..).map(|power| 1usize << power);
        let answer = budgets.find_map(|budget| {
            reaches(&dag, later, task, budget, |node| dag.dependencies(node))
                .or_else(|| reaches(&dag, task, later, budget, |node| dag.dependents_of(node)))
        });
        answer == Some(true)
    }
}

/// For each step, whether it is `first` or follows it: by name, through the graph, or as one of `seen` says.
fn steps_from(plan: &Plan, seen: &FxHashSet<(usize, usize)>, first: usize) -> Vec<bool> {
    let (dag, steps) = (plan.dag(), plan.workflow.steps.len());
    let (mut follows, mut is_visited) = (vec![false; steps], vec![false; dag.ids().len()]);
    let mut new_steps = vec![first];
    while let Some(step) = new_steps.pop() {
        if std::mem::replace(&mut follows[step], true) {
            continue;
        }
        new_steps.extend(seen.iter().filter(|(writer, _)| *writer == step).map(|(_, reader)| *reader));
        new_steps.extend((0..steps).filter(|other| plan.workflow.steps[*other].uses.contains(&step)));
        let mut unvisited = plan.values.tasks_of(step).to_vec();
        while let Some(node) = unvisited.pop() {
            for next in dag.dependents_of(node).filter(|it| !std::mem::replace(&mut is_visited[*it as usize], true)) {
                // A barrier may be shared by several steps, so its own step says nothing.
                match dag[next].kind {
                    DagNodeKind::Task | DagNodeKind::Expansion => new_steps.push(dag[next].step as usize),
                    _ => unvisited.push(next),
                }
            }
        }
    }
    follows
}

/// `None` if that takes more than `budget` edges to find out. What is done lies on no path between waiting tasks.
fn reaches<I: Iterator<Item = Id>>(
    dag: &Dag,
    from: Id,
    to: Id,
    mut budget: usize,
    next: impl Fn(Id) -> I,
) -> Option<bool> {
    let (mut seen, mut unvisited) = (FxHashSet::default(), vec![from]);
    while let Some(node) = unvisited.pop() {
        if node == to {
            return Some(true);
        }
        for neighbour in next(node) {
            budget = budget.checked_sub(1)?;
            unvisited.extend((dag[neighbour].state != NodeState::Done && seen.insert(neighbour)).then_some(neighbour));
        }
    }
    Some(false)
}
