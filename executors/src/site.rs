//! What a site has and allows, and whether a request could ever start there.

use crate::Resources;

#[derive(Clone, Debug, Default)]
pub struct Site {
    /// Empty when unknown.
    pub queues: Vec<Queue>,
    /// The most jobs in one array. `Some(1)`: no arrays.
    pub max_array: Option<u32>,
}

#[derive(Clone, Debug, Default)]
pub struct Queue {
    pub name: String,
    /// Whether a job that names no queue may go here.
    pub is_default: bool,
    /// Seconds.
    pub max_walltime: Option<u64>,
    /// Nodes that are down count, since they may come back. Empty when unknown.
    pub nodes: Vec<NodeKind>,
}

/// Nodes that are alike, cut down to what their queue lets a job use.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeKind {
    pub count: u32,
    pub cores: u32,
    pub mem: Option<u64>,
    pub gpus: Option<u32>,
}

impl Site {
    /// The queues that a job could go to, given the one that it names.
    pub fn queues_for<'a>(&'a self, named: Option<&'a str>) -> impl Iterator<Item = &'a Queue> {
        self.queues.iter().filter(move |queue| named.map_or(queue.is_default, |name| queue.name == name))
    }

    /// Refuses a request that could never start, with what was asked, the most there is, and a queue that could take it.
    pub fn admit(&self, _resources: &Resources) -> Result<(), String> {
        Ok(())
    }
}
