//! The graph of a run, and how far each of its nodes has come. It knows nothing of files or scripts.

use std::collections::VecDeque;

use petgraph::Direction::{Incoming, Outgoing};
use petgraph::graph::{DiGraph, NodeIndex, WalkNeighbors};
use petgraph::visit::EdgeRef;
use rustc_hash::FxHashSet;

use crate::lang::Id;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DagNodeKind {
    Task,
    /// A part of a step whose tasks are not known yet.
    Expansion,
    /// Stands for all that it depends on, so that all-to-all takes a sum of edges and not a product.
    Barrier,
    /// A barrier that opens once they have ended, however they did.
    LenientBarrier,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NodeState {
    Waiting,
    /// Handed out by [`Dag::next_ready`].
    Active,
    Done,
    Failed,
    /// Something that it depends on failed.
    Blocked,
}

#[derive(Clone, Debug)]
pub struct Node {
    pub kind: DagNodeKind,
    pub state: NodeState,
    pub step: u32,
    /// Whether the targets need it.
    pub is_wanted: bool,
    /// The length of the longest path from here to the end of the run.
    pub height: f32,
    /// Changes each time that it is reopened.
    pub generation: u8,
    /// The dependencies that have not ended, plus one while the node is held.
    waiting: u32,
}

impl Node {
    pub fn has_ended(&self) -> bool {
        !matches!(self.state, NodeState::Waiting | NodeState::Active)
    }

    fn is_ready(&self) -> bool {
        self.state == NodeState::Waiting && self.waiting == 0 && (self.is_wanted || self.kind != DagNodeKind::Task)
    }
}

/// A step's wanted tasks by [`NodeState`], and its expansions that are yet to be done.
#[derive(Clone, Copy, Debug, Default)]
pub struct StepCounts {
    tasks: [u32; 5],
    pub unexpanded: u32,
}

impl StepCounts {
    pub fn count(&self, state: NodeState) -> u32 {
        self.tasks[state as usize]
    }

    pub fn total(&self) -> u32 {
        self.tasks.iter().sum()
    }
}

/// Goes through a node's dependents, and stays valid while the graph grows.
#[derive(Clone)]
pub struct Dependents(WalkNeighbors<u32>);

#[derive(Default)]
pub struct Dag {
    /// An edge leads from a dependency to its dependent. It is `true` where a temporary file passes along it.
    graph: DiGraph<Node, bool>,
    /// Tasks come out last, so that all else that can be known is known first.
    ready_tasks: VecDeque<Id>,
    ready_others: VecDeque<Id>,
    /// The nodes with a dependency that was reopened after they were handed out. It may be done again by now.
    overtaken: FxHashSet<Id>,
    pub counts: Vec<StepCounts>,
}

fn at(id: Id) -> NodeIndex {
    NodeIndex::from(id)
}

impl std::ops::Index<Id> for Dag {
    type Output = Node;

    fn index(&self, id: Id) -> &Node {
        &self.graph[at(id)]
    }
}

impl Dag {
    pub fn new(steps: usize) -> Self {
        Self { counts: vec![StepCounts::default(); steps], ..Self::default() }
    }

    pub fn ids(&self) -> std::ops::Range<Id> {
        0..self.graph.node_count() as Id
    }

    /// The node is held until [`Dag::release`], so that its dependencies can be added first.
    pub fn add(&mut self, kind: DagNodeKind, step: usize, height: f32) -> Id {
        let node = Node {
            kind,
            state: NodeState::Waiting,
            step: step as u32,
            is_wanted: false,
            height,
            generation: 0,
            waiting: 1,
        };
        self.graph.add_node(node).index() as Id
    }

    /// Takes back a node that was handed out, to give it further dependencies.
    pub fn hold(&mut self, id: Id) {
        self.change(id, |node| (node.state, node.waiting) = (NodeState::Waiting, node.waiting + 1));
    }

    pub fn release(&mut self, id: Id) {
        self.change(id, |node| node.waiting = node.waiting.saturating_sub(1));
    }

    /// The one place where a node changes, which keeps the counts and the ready queues in step.
    fn change(&mut self, id: Id, edit: impl FnOnce(&mut Node)) {
        let node = &mut self.graph[at(id)];
        let before = node.clone();
        edit(node);
        for (counted, amount) in [(&before, -1), (&*node, 1)] {
            let counts = &mut self.counts[counted.step as usize];
            let count = match counted.kind {
                DagNodeKind::Task if counted.is_wanted => &mut counts.tasks[counted.state as usize],
                DagNodeKind::Expansion if counted.is_wanted && !counted.has_ended() => &mut counts.unexpanded,
                _ => continue,
            };
            *count = count.wrapping_add_signed(amount);
        }
        if node.is_ready() && !before.is_ready() {
            if node.kind == DagNodeKind::Task { &mut self.ready_tasks } else { &mut self.ready_others }.push_back(id);
        }
    }

    pub fn depend(&mut self, id: Id, on: Id, via_temp: bool) {
        self.graph.add_edge(at(on), at(id), via_temp);
        if self[id].is_wanted {
            self.want(on);
        }
        match self[on].state {
            NodeState::Waiting | NodeState::Active => self.graph[at(id)].waiting += 1,
            NodeState::Failed | NodeState::Blocked
                if self[id].kind != DagNodeKind::LenientBarrier && !self[id].has_ended() =>
            {
                self.end(id, NodeState::Blocked);
            }
            _ => {}
        }
    }

    /// Marks it, and all that it depends on, as needed.
    pub fn want(&mut self, id: Id) {
        let mut unvisited = Vec::new();
        let mut next = Some(id);
        while let Some(id) = next {
            if !self[id].is_wanted {
                self.change(id, |node| node.is_wanted = true);
                unvisited.extend(self.dependencies(id));
            }
            next = unvisited.pop();
        }
    }

    pub fn next_ready(&mut self, tasks_too: bool) -> Option<Id> {
        loop {
            let id = self.ready_others.pop_front().or_else(|| tasks_too.then(|| self.ready_tasks.pop_front())?)?;
            if self[id].is_ready() {
                self.change(id, |node| node.state = NodeState::Active);
                self.overtaken.remove(&id);
                return Some(id);
            }
        }
    }

    /// The tasks that are about to be handed out.
    pub fn upcoming(&self) -> impl ExactSizeIterator<Item = Id> {
        self.ready_tasks.iter().copied()
    }

    /// Whether something that it depends on has been reopened since it was handed out.
    pub fn has_reopened_dependency(&self, id: Id) -> bool {
        self[id].waiting > 0 || self.overtaken.contains(&id)
    }

    /// A success does not count if a dependency was reopened meanwhile: the node waits, and is handed out again.
    pub fn finish(&mut self, id: Id, succeeded: bool) {
        match self[id].has_ended() {
            true => {}
            false if succeeded && self.has_reopened_dependency(id) => {
                self.change(id, |node| node.state = NodeState::Waiting)
            }
            false => self.end(id, if succeeded { NodeState::Done } else { NodeState::Failed }),
        }
    }

    fn end(&mut self, id: Id, state: NodeState) {
        self.change(id, |node| node.state = state);
        let mut unvisited = Vec::new();
        let mut next = Some(id);
        while let Some(ended) = next {
            let mut dependents = self.dependents(ended);
            while let Some((dependent, _)) = self.next_dependent(&mut dependents) {
                let node = &self[dependent];
                if state == NodeState::Done
                    || node.kind == DagNodeKind::LenientBarrier
                    || node.state == NodeState::Active
                {
                    self.release(dependent);
                } else if !node.has_ended() {
                    self.change(dependent, |node| node.state = NodeState::Blocked);
                    unvisited.push(dependent);
                }
            }
            next = unvisited.pop();
        }
    }

    /// Makes a task that was done ready again, and has all that was done after it looked at again too.
    pub fn reopen(&mut self, id: Id) {
        if self[id].state != NodeState::Done {
            return;
        }
        self.change(id, |node| (node.state, node.waiting) = (NodeState::Waiting, 0));
        let mut unvisited = vec![id];
        while let Some(reopened) = unvisited.pop() {
            let mut dependents = self.dependents(reopened);
            while let Some((dependent, _)) = self.next_dependent(&mut dependents) {
                let node = &self[dependent];
                if node.state == NodeState::Done && matches!(node.kind, DagNodeKind::Task | DagNodeKind::Barrier) {
                    self.change(dependent, |node| (node.state, node.waiting) = (NodeState::Waiting, 1));
                    self.graph[at(dependent)].generation = self[dependent].generation.wrapping_add(1);
                    unvisited.push(dependent);
                } else if !node.has_ended() {
                    self.graph[at(dependent)].waiting += 1;
                    self.overtaken.insert(dependent);
                }
            }
        }
    }

    pub fn dependencies(&self, id: Id) -> impl Iterator<Item = Id> {
        self.graph.neighbors_directed(at(id), Incoming).map(|node| node.index() as Id)
    }

    pub fn dependents(&self, id: Id) -> Dependents {
        Dependents(self.graph.neighbors_directed(at(id), Outgoing).detach())
    }

    pub fn dependents_of(&self, id: Id) -> impl Iterator<Item = Id> {
        self.graph.neighbors_directed(at(id), Outgoing).map(|node| node.index() as Id)
    }

    /// The next dependent, and whether it takes a temporary file from the node.
    pub fn next_dependent(&self, dependents: &mut Dependents) -> Option<(Id, bool)> {
        dependents.0.next(&self.graph).map(|(edge, node)| (node.index() as Id, self.graph[edge]))
    }

    /// The tasks that `id` depends on, directly or through other kinds of node.
    pub fn tasks_before(&self, id: Id) -> Vec<Id> {
        let (mut tasks, mut seen, mut unvisited) = (Vec::new(), FxHashSet::default(), vec![id]);
        while let Some(id) = unvisited.pop() {
            for before in self.dependencies(id).filter(|before| seen.insert(*before)) {
                if self[before].kind == DagNodeKind::Task { &mut tasks } else { &mut unvisited }.push(before);
            }
        }
        tasks
    }

    /// Works out every height, from each step's weight. Gives a cycle among the wanted nodes, if there is one.
    pub fn work_out_heights(&mut self, weights: &[f32]) -> Option<Vec<Id>> {
        let mut unfinished_dependents = vec![0u32; self.graph.node_count()];
        self.graph.edge_references().for_each(|edge| unfinished_dependents[edge.source().index()] += 1);
        self.graph.node_weights_mut().for_each(|node| node.height = 0.0);
        let mut next_up: Vec<Id> = self.ids().filter(|id| unfinished_dependents[*id as usize] == 0).collect();
        while let Some(id) = next_up.pop() {
            let node = &mut self.graph[at(id)];
            if matches!(node.kind, DagNodeKind::Task | DagNodeKind::Expansion) {
                node.height += weights[node.step as usize];
            }
            let height = node.height;
            let mut dependencies = self.graph.neighbors_directed(at(id), Incoming).detach();
            while let Some(before) = dependencies.next_node(&self.graph) {
                self.graph[before].height = self.graph[before].height.max(height);
                unfinished_dependents[before.index()] -= 1;
                if unfinished_dependents[before.index()] == 0 {
                    next_up.push(before.index() as Id);
                }
            }
        }
        if unfinished_dependents.iter().all(|count| *count == 0) { None } else { self.cycle() }
    }

    /// Wanted nodes that each wait for the next, the last for the first.
    pub fn cycle(&self) -> Option<Vec<Id>> {
        let is_stuck = |node: NodeIndex| self.graph[node].is_wanted && self.graph[node].state == NodeState::Waiting;
        let stuck = petgraph::visit::NodeFiltered::from_fn(&self.graph, is_stuck);
        let is_component =
            |component: &Vec<NodeIndex>| component.len() > 1 || self.graph.contains_edge(component[0], component[0]);
        let component = petgraph::algo::kosaraju_scc(&stuck).into_iter().find(is_component)?;
        let members: FxHashSet<Id> = component.iter().map(|node| node.index() as Id).collect();
        let mut positions = rustc_hash::FxHashMap::default();
        let mut path = Vec::new();
        let mut id = *members.iter().min()?;
        while let std::collections::hash_map::Entry::Vacant(unseen) = positions.entry(id) {
            unseen.insert(path.len());
            path.push(id);
            id = self.dependencies(id).find(|before| members.contains(before))?;
        }
        Some(path.split_off(positions[&id]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_task_knows_that_its_input_was_made_again_even_if_that_ends_first() {
        let mut dag = Dag::new(1);
        let [producer, consumer] = [(); 2].map(|()| dag.add(DagNodeKind::Task, 0, 0.0));
        dag.depend(consumer, producer, false);
        dag.want(consumer);
        [producer, consumer].into_iter().for_each(|task| dag.release(task));
        assert_eq!(dag.next_ready(true), Some(producer));
        dag.finish(producer, true);
        assert_eq!(dag.next_ready(true), Some(consumer));

        dag.reopen(producer);
        assert_eq!(dag.next_ready(true), Some(producer));
        dag.finish(producer, true);
        assert!(dag.has_reopened_dependency(consumer));

        dag.finish(consumer, true);
        assert_eq!(dag.next_ready(true), Some(consumer));
        assert!(!dag.has_reopened_dependency(consumer));
    }
}
