//! Which steps may write a path, known before their tasks are, and which of them must be waited for.

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::dag::{Dag, DagNodeKind};
use super::output_pattern::OutputPattern;
use super::pattern_index::{PathQuery, PatternIndex};
use super::precedence::Precedence;
use super::symlinks::Symlinks;
use crate::lang::eval::Asker;
use crate::lang::{Bytes, Id, Workflow};

/// A shorter one is quickly made again, and there may be one for each of a million paths.
const SHORTEST_QUEUE_KEPT: usize = 32;

/// The nodes that tell how far a step's tasks are known.
#[derive(Clone, Copy)]
pub struct Milestones {
    /// The step's first expansion.
    pub started: Id,
    /// Ends when all its expansions have.
    pub expanded: Id,
}

pub struct Writers {
    symlinks: Rc<Symlinks>,
    /// Unset while the patterns themselves are worked out.
    patterns: OnceCell<PatternIndex>,
    milestones: Vec<Milestones>,
    /// Each step comes after those that it names or has had to wait for.
    precedence: RefCell<Precedence>,
    /// The steps before this one are fully expanded.
    first_growing: Cell<usize>,
    /// Where many steps are awaited one after another: each with its milestone, the first last.
    queues: RefCell<FxHashMap<PathQuery, Vec<(usize, Id)>>>,
}

impl Writers {
    /// Adds each step's milestones to `dag`.
    pub(super) fn new(workflow: &Workflow, symlinks: Rc<Symlinks>, dag: &mut Dag) -> Self {
        let milestones = |step| {
            let (started, expanded) =
                (dag.add(DagNodeKind::Expansion, step, 0.0), dag.add(DagNodeKind::LenientBarrier, step, 0.0));
            dag.depend(expanded, started, false);
            dag.release(expanded);
            Milestones { started, expanded }
        };
        let milestones = (0..workflow.steps.len()).map(milestones).collect();
        let precedence = RefCell::new(Precedence::by_name(workflow));
        let (patterns, first_growing, queues) = Default::default();
        Self { symlinks, patterns, milestones, precedence, first_growing, queues }
    }

    /// Every step whose outputs look as if `path` could be one or lie in one, with the pattern that fits.
    pub fn covering(&self, path: &Bytes) -> Vec<(usize, &OutputPattern)> {
        self.matching(&PathQuery::Covering(path.clone())).collect()
    }

    /// The steps with an output whose path, as it is written, singles out such paths as this.
    pub fn likely_steps(&self, path: &Bytes) -> Vec<usize> {
        self.covering(path).into_iter().filter(|(_, pattern)| pattern.is_specific()).map(|(step, _)| step).collect()
    }

    pub(super) fn set_patterns(&self, by_step: Vec<Vec<OutputPattern>>) {
        let _ = self.patterns.set(PatternIndex::new(by_step));
    }

    pub(super) fn has_patterns(&self) -> bool {
        self.patterns.get().is_some()
    }

    pub(super) fn milestones(&self, step: usize) -> Milestones {
        self.milestones[step]
    }

    pub(super) fn patterns_of(&self, step: usize) -> &[OutputPattern] {
        self.patterns.get().map_or(&[], |patterns| patterns.of_step(step))
    }

    /// The patterns that fit, each with its step.
    pub(super) fn matching<'a>(&'a self, query: &PathQuery) -> impl Iterator<Item = (usize, &'a OutputPattern)> {
        let mut by_alias = Vec::new();
        for alias in query.aliases(&self.symlinks) {
            by_alias.extend(self.patterns.get().into_iter().flat_map(|patterns| patterns.find(&alias)));
        }
        self.patterns.get().into_iter().flat_map(|patterns| patterns.find(query)).chain(by_alias)
    }

    pub(super) fn has_match(&self, query: &PathQuery) -> bool {
        self.matching(query).next().is_some()
    }

    /// Whether the outputs of `step` look as if the normal `path` could be one, or lie in one.
    pub(super) fn may_write(&self, step: usize, path: &[u8]) -> bool {
        let covers = |path: Bytes| self.patterns_of(step).iter().any(|it| it.is_specific() && it.may_cover(&path));
        self.symlinks.spellings(path).any(covers)
    }

    /// Whether `step` is the asker or comes after it, so that the asker can't wait for it.
    pub(super) fn is_upstream(&self, asker: Asker, step: usize) -> bool {
        match asker {
            Asker::Step(asker) => self.precedence.borrow().leads(asker, step),
            Asker::Workflow => true,
        }
    }

    pub(super) fn note_wait(&self, asker: Asker, awaited_step: usize) {
        if let Asker::Step(asker) = asker {
            self.precedence.borrow_mut().add(awaited_step, asker);
        }
    }

    pub(super) fn is_any_growing(&self, dag: &Dag) -> bool {
        let mut unchecked = self.milestones.iter().skip(self.first_growing.get());
        let growing = unchecked.position(|milestones| !dag[milestones.expanded].has_ended());
        self.first_growing.update(|first| growing.map_or(self.milestones.len(), |skipped| first + skipped));
        growing.is_some()
    }

    /// The milestone to wait for, of the first step whose unknown tasks might write what the query describes.
    pub(super) fn first_unknown(&self, dag: &Dag, asker: Asker, query: &PathQuery) -> Option<Id> {
        if !self.is_any_growing(dag) {
            return None;
        }
        let is_open = |(_, milestone): &(usize, Id)| !dag[*milestone].has_ended();
        let kept = self.queues.borrow_mut().remove(query);
        let mut queue = kept.unwrap_or_else(|| {
            let with_milestone = |(step, pattern): (usize, &OutputPattern)| {
                let Milestones { started, expanded } = self.milestones[step];
                (step, if pattern.is_specific() { expanded } else { started })
            };
            let mut queue: Vec<_> = self.matching(query).map(with_milestone).filter(is_open).collect();
            queue.sort_unstable_by(|a, b| b.cmp(a));
            queue
        });
        while queue.pop_if(|first| !is_open(first)).is_some() {}
        let awaited = queue.iter().copied().rfind(|it| is_open(it) && !self.is_upstream(asker, it.0));
        if queue.len() >= SHORTEST_QUEUE_KEPT {
            self.queues.borrow_mut().insert(query.clone(), queue);
        }
        awaited.map(|(_, milestone)| milestone)
    }
}
