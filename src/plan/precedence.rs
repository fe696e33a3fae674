//! Which steps come before which, where thousands of steps each ask that about their neighbours.

use std::cell::{Cell, RefCell};

use petgraph::Direction::{self, Incoming, Outgoing};
use petgraph::graph::{DiGraph, NodeIndex};
use rustc_hash::FxHashSet;

use crate::lang::Workflow;

/// Steps may form cycles, since only their tasks must not.
#[derive(Default)]
pub struct Precedence {
    /// An edge leads from the earlier step to the later.
    graph: DiGraph<(), ()>,
    edges: FxHashSet<(usize, usize)>,
    /// No edge leads to a lower rank, which answers most questions without a search. `None` once a new edge does.
    ranks: RefCell<Option<Vec<usize>>>,
    /// How far searches have gone for want of ranks.
    searched: Cell<usize>,
}

impl Precedence {
    /// Each step comes after those that it names.
    pub fn by_name(workflow: &Workflow) -> Self {
        let mut precedence = Self::of(workflow.steps.len());
        for (later, step) in workflow.steps.iter().enumerate() {
            step.uses.iter().for_each(|earlier| precedence.add(*earlier, later));
        }
        precedence
    }

    fn of(steps: usize) -> Self {
        let mut graph = DiGraph::new();
        (0..steps).for_each(|_| _ = graph.add_node(()));
        Self { graph, ranks: RefCell::new(Some((0..steps).collect())), ..Self::default() }
    }

    pub fn add(&mut self, earlier: usize, later: usize) {
        if self.edges.insert((earlier, later)) {
            self.graph.add_edge(NodeIndex::new(earlier), NodeIndex::new(later), ());
            self.ranks.get_mut().take_if(|ranks| ranks[earlier] > ranks[later]);
        }
    }

    /// Whether `later` is `earlier`, or follows it however indirectly.
    pub fn leads(&self, earlier: usize, later: usize) -> bool {
        // Ranking waits until searches have cost as much, since the next edge may spoil it again.
        if self.ranks.borrow().is_none() && self.searched.get() > self.graph.node_count() + self.graph.edge_count() {
            self.rank();
        }
        if self.ranks.borrow().as_ref().is_some_and(|ranks| ranks[earlier] > ranks[later]) {
            return false;
        }
        // From both ends in turn, so that it costs no more than the shorter side.
        let mut sides = self.walk(earlier, Outgoing).zip(self.walk(later, Incoming));
        sides.any(|(after, before)| {
            self.searched.update(|count| count + 1);
            after == later || before == earlier
        })
    }

    fn rank(&self) {
        let mut ranks = vec![0; self.graph.node_count()];
        for (rank, cycle) in petgraph::algo::kosaraju_scc(&self.graph).into_iter().rev().enumerate() {
            cycle.into_iter().for_each(|step| ranks[step.index()] = rank);
        }
        self.ranks.replace(Some(ranks));
        self.searched.set(0);
    }

    /// `start`, then all that it leads to. Unlike petgraph's walks, it takes no room or time for what it doesn't reach.
    fn walk(&self, start: usize, direction: Direction) -> impl Iterator<Item = usize> {
        let mut seen = FxHashSet::default();
        let mut path = vec![self.graph.neighbors_directed(NodeIndex::new(start), direction)];
        let further = std::iter::from_fn(move || {
            loop {
                if let Some(step) = path.last_mut()?.find(|step| seen.insert(*step)) {
                    path.push(self.graph.neighbors_directed(step, direction));
                    return Some(step.index());
                }
                path.pop();
            }
        });
        std::iter::once(start).chain(further)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_a_plain_search_while_edges_are_added() {
        const STEPS: usize = 12;
        for seed in 0..50 {
            let (mut random, mut precedence) = (fastrand::Rng::with_seed(seed), Precedence::of(STEPS));
            for _ in 0..20 {
                precedence.add(random.usize(..STEPS), random.usize(..STEPS));
                for (earlier, later) in (0..STEPS * STEPS).map(|pair| (pair / STEPS, pair % STEPS)) {
                    let [from, to] = [earlier, later].map(NodeIndex::new);
                    let expected = petgraph::algo::has_path_connecting(&precedence.graph, from, to, None);
                    assert_eq!(precedence.leads(earlier, later), expected, "seed {seed}: {earlier} to {later}");
                }
            }
        }
    }
}
